//! Performs one operation on the database, and checks the answer.

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use futures::TryStreamExt;
use rand::Rng;
use rand::rngs::SmallRng;

use crate::database::{Database, Record};
use crate::generator::{LengthGenerator, key_of, values};
use crate::operation::{Operation, OperationKind};
use crate::workload::Workload;

/// A missing record is always a failure. Misses are fast, so counting them as successes would
/// inflate the result.
const MISSING: &str =
    "the record is missing. Run `widecol bench load` first, with the same --records";

pub struct Session<D> {
    database: D,
    workload: Workload,
    /// The names of all fields, sorted, which is the order in which the database returns them.
    fields: Vec<Bytes>,
    field_lengths: LengthGenerator,
    scan_lengths: LengthGenerator,
}

impl<D: Database> Session<D> {
    pub fn new(database: D, workload: &Workload) -> Self {
        // Every operation clones the names, and static bytes need no reference count for that.
        let name = |index| Bytes::from(&*format!("{}{index}", workload.field_prefix).leak());
        let mut fields: Vec<_> = (0..workload.field_count).map(name).collect();
        fields.sort();
        Self {
            database,
            workload: workload.clone(),
            fields,
            field_lengths: LengthGenerator::new(workload.field_lengths),
            scan_lengths: LengthGenerator::new(workload.scan_lengths),
        }
    }

    pub async fn perform(&self, operation: Operation, random: &mut SmallRng) -> Result<()> {
        let Operation { kind, record } = operation;
        let key = key_of(
            record,
            self.workload.hashed_keys,
            self.workload.zero_padding,
        );
        let result = self.perform_on_key(kind, &key, random).await;
        result.with_context(|| format!("{} of {}", kind.name(), key.escape_ascii()))
    }

    async fn perform_on_key(
        &self,
        kind: OperationKind,
        key: &Bytes,
        random: &mut SmallRng,
    ) -> Result<()> {
        match kind {
            OperationKind::Read => self.read(key, self.fields_to_read(random)).await,
            OperationKind::ReadBack => self.read(key, &self.fields).await,
            OperationKind::Update => self.write(key, self.fields_to_write(random), random).await,
            OperationKind::Insert => self.write(key, &self.fields, random).await,
            OperationKind::ReadModifyWrite => {
                self.read(key, self.fields_to_read(random)).await?;
                self.write(key, self.fields_to_write(random), random).await
            }
            OperationKind::Scan => {
                let limit = self.scan_lengths.draw(random);
                let fields = self.fields_to_read(random);
                let rows = self.scan(key, Some(limit), fields, |_| ()).await?;
                ensure!(rows > 0, MISSING);
                ensure!(
                    rows <= limit,
                    "{rows} records came back, though the limit was {limit}"
                );
                Ok(())
            }
        }
    }

    /// Visits every record, and returns how many there are.
    pub async fn scan_all(&self, visit: impl FnMut(&D::Record)) -> Result<u64> {
        self.scan(&Bytes::new(), None, &self.fields, visit).await
    }

    /// Counts the records whose first field begins with `prefix`.
    pub async fn count(&self, prefix: &str) -> Result<u64> {
        let prefix = Bytes::from(prefix.to_owned());
        self.database.count(&self.fields[0], &prefix).await
    }

    fn fields_to_read(&self, random: &mut SmallRng) -> &[Bytes] {
        if self.workload.read_all_fields {
            &self.fields
        } else {
            self.one_field(random)
        }
    }

    fn fields_to_write(&self, random: &mut SmallRng) -> &[Bytes] {
        if self.workload.write_all_fields {
            &self.fields
        } else {
            self.one_field(random)
        }
    }

    fn one_field(&self, random: &mut SmallRng) -> &[Bytes] {
        let index = random.random_range(0..self.fields.len());
        std::slice::from_ref(&self.fields[index])
    }

    /// Returns the fields to name in a request for `wanted`. An empty list asks for the whole
    /// column family.
    fn selection<'a>(&self, wanted: &'a [Bytes]) -> &'a [Bytes] {
        let is_all = wanted.len() == self.fields.len() && self.workload.read_all_fields;
        if is_all && !self.workload.read_fields_by_name {
            &[]
        } else {
            wanted
        }
    }

    async fn read(&self, key: &Bytes, fields: &[Bytes]) -> Result<()> {
        let record = self
            .database
            .read(key.clone(), self.selection(fields))
            .await?
            .context(MISSING)?;
        if self.workload.verify {
            ensure!(
                record.key() == key,
                "the record {} came back instead",
                record.key().escape_ascii()
            );
            self.verify(&record, fields)?;
        }
        Ok(())
    }

    async fn write(&self, key: &Bytes, fields: &[Bytes], random: &mut SmallRng) -> Result<()> {
        // Generate all values into one buffer, so that they share one allocation.
        let max_value_bytes = values::capacity(self.field_lengths.lengths.max as usize);
        let mut buffer = Vec::with_capacity(fields.len() * max_value_bytes);
        let mut lengths = Vec::with_capacity(fields.len());
        for field in fields {
            let length = self.field_lengths.draw(random) as usize;
            values::append(&mut buffer, key, field, length, random.random());
            lengths.push(length);
        }

        // Give each field its part of the buffer.
        let mut buffer = Bytes::from(buffer);
        let mut field_values = Vec::with_capacity(fields.len());
        for (field, length) in fields.iter().zip(lengths) {
            field_values.push((field.clone(), buffer.split_to(length)));
        }
        self.database.write(key.clone(), field_values).await
    }

    async fn scan(
        &self,
        start: &Bytes,
        limit: Option<u64>,
        fields: &[Bytes],
        mut visit: impl FnMut(&D::Record),
    ) -> Result<u64> {
        let mut records = self
            .database
            .scan(start.clone(), limit, self.selection(fields));
        let mut count = 0;
        let mut previous: Option<D::Record> = None;
        while let Some(record) = records.try_next().await? {
            visit(&record);
            count += 1;
            if self.workload.verify {
                let key = record.key().escape_ascii();
                match &previous {
                    Some(previous) => {
                        ensure!(previous.key() < record.key(), "{key} is out of order");
                    }
                    None => ensure!(start.is_empty() || record.key() == start, MISSING),
                }
                self.verify(&record, fields)
                    .with_context(|| format!("in {key}"))?;
                previous = Some(record);
            }
        }
        Ok(count)
    }

    /// Checks every value of the record, and that no field of `expected` is missing.
    fn verify(&self, record: &D::Record, expected: &[Bytes]) -> Result<()> {
        let lengths = self.field_lengths.lengths.range();
        // Both lists are sorted, so one pass finds every expected field that the record has.
        let mut unseen = expected.iter().peekable();
        for (field, value) in record.fields() {
            let name = field.escape_ascii();
            ensure!(
                lengths.contains(&(value.len() as u64)),
                "{name} has the wrong length, {} bytes",
                value.len()
            );
            ensure!(
                values::is_genuine(value, record.key(), field),
                "{name} has a value that was never written to it"
            );
            unseen.next_if(|expected| *expected == field);
        }
        match unseen.next() {
            Some(field) => bail!("{} is missing", field.escape_ascii()),
            None => Ok(()),
        }
    }
}
