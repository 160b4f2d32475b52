//! Gives the destination a table like the source's.

use anyhow::{Result, bail};
use widecol_hbase::wire::{Namespace, Pair, TableSchema};
use widecol_proto::key::Quoted;
use widecol_proto::v1::KeyRange;

use super::Sides;
use crate::progress::counted;

/// A table that lacks a family is an error.
pub async fn is_there(sides: &Sides, schema: &TableSchema) -> Result<bool> {
    let Some(existing) = sides.destination.schema(&schema.name.text()).await? else { return Ok(false) };
    match schema.families.iter().find(|family| existing.families.iter().all(|other| other.name != family.name)) {
        Some(family) => bail!("the destination has the table, but not its family {}", Quoted(&family.name)),
        None => Ok(true),
    }
}

pub async fn create(sides: &Sides, mut schema: TableSchema, regions: &[KeyRange]) -> Result<()> {
    let table = schema.name.text();
    let is_it = |namespace: &Namespace| namespace.name == schema.name.namespace;
    if !sides.destination.namespaces().await?.iter().any(is_it)
        && let Some(namespace) = sides.source.namespaces().await?.into_iter().find(is_it)
    {
        sides.destination.create_namespace(namespace).await?;
    }
    for Pair { name, value } in schema.attributes.extract_if(.., |attribute| stands_in_the_way(attribute)) {
        eprintln!("{table}: left out the attribute {} => {}", Quoted(name), Quoted(value));
    }
    sides.destination.create_table(schema, regions.iter().skip(1).map(|range| range.start.clone()).collect()).await?;
    eprintln!("{table}: created with {}", counted(regions.len() as u64, "region"));
    Ok(())
}

/// A coprocessor's code is not at the destination, and a read-only table would refuse the copy.
fn stands_in_the_way(Pair { name, value }: &Pair) -> bool {
    name.to_ascii_lowercase().starts_with(b"coprocessor$")
        || (name == "READONLY" && value.eq_ignore_ascii_case(b"true"))
}
