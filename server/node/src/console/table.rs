//! One table: its schema, where its bytes are, its regions and its traffic.

use std::collections::BTreeMap;

use serde_json::json;
use widecol_proto::v1::{DescribeTableRequest, FamilySchema, ListRegionsRequest, ListRegionsResponse, Region, Table};

use super::cluster::Sums;
use super::{Data, Visit, heat, in_words, shown};

/// So that a table of long keys is still quick to send.
const SHOWN_KEY_BYTES: usize = 128;

impl Visit {
    pub(super) async fn table(&self) -> Data {
        let (admin, name) = (self.admin(), self.parameter("name"));
        let (table, ListRegionsResponse { regions }): (Table, _) = tokio::try_join!(
            admin.ask("DescribeTable", DescribeTableRequest { table: name.clone() }),
            admin.ask("ListRegions", ListRegionsRequest { table: name, all_tables: false }),
        )?;
        let (state, schema) = (in_words(table.state().as_str_name()), table.schema.unwrap_or_default());
        let mut by_server = Sums::by(&regions, |region| &region.server);
        by_server.remove("");
        // Also those that have given their regions of it away, and remember the traffic.
        let servers = admin.status().await?.servers().iter().map(|server| server.address().to_owned()).collect();
        let (mut family_bytes, mut traffic) = (BTreeMap::<_, u64>::new(), Vec::new());
        for server in self.reports(servers, &schema.name).await.into_values().filter_map(|report| report.ok()?.server) {
            server
                .family_bytes
                .into_iter()
                .for_each(|(family, bytes)| *family_bytes.entry(family).or_default() += bytes);
            traffic.extend(server.traffic);
        }
        let show_family = |family: &FamilySchema| json!({"name": family.name, "attributes": family.attributes, "stored": family_bytes.get(&family.name).unwrap_or(&0)});
        let starts = Vec::from_iter(regions.iter().filter_map(|region| Some(&region.range.as_ref()?.start[..])));
        Ok(json!({
            "name": schema.name,
            "state": state,
            "attributes": schema.attributes,
            "families": Vec::from_iter(schema.families.iter().map(show_family)),
            "servers": Vec::from_iter(by_server.iter().map(|(address, sums)| json!({"address": address, "sums": sums.json()}))),
            "regions": Vec::from_iter(regions.iter().map(show_region)),
            "heat": heat::map(&starts, &traffic),
            "hottest": heat::hottest_rows(&traffic),
        }))
    }
}

fn show_region(region: &Region) -> serde_json::Value {
    let (start, load) = (region.range.as_ref().map_or(&[][..], |range| &range.start), region.load.unwrap_or_default());
    json!({
        "id": region.id.to_string(),
        "start": shown(&start[..start.len().min(SHOWN_KEY_BYTES)]),
        "server": region.server,
        "state": in_words(region.state().as_str_name()),
        "failure": region.failure.as_ref().map(|failure| &failure.message),
        "stored": load.stored_bytes,
        "memstore": load.memstore_bytes,
        "files": load.files,
        "rate": load.requests_per_second,
    })
}
