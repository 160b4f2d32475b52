//! What the console and the doctor ask of a region server.

use std::collections::BTreeMap;

use widecol_engine::repair;
use widecol_proto::inspector::{Activity, ServerReport};
use widecol_proto::{Error, ErrorCode, Result};
use widecol_storage::names::HFileName;

use crate::RegionServer;

impl RegionServer {
    /// With the traffic and the families of `table`.
    pub fn report(&self, table: &str) -> ServerReport {
        let (engine, now, mut family_bytes) = (&self.0.engine, self.0.now(), BTreeMap::new());
        for region in self.regions().iter().filter(|region| region.schema().name == table) {
            region
                .family_bytes()
                .into_iter()
                .for_each(|(name, bytes)| *family_bytes.entry(name.to_string()).or_default() += bytes);
        }
        ServerReport {
            memstore_bytes: engine.memstore_bytes(),
            block_cache_bytes: engine.block_cache_bytes(),
            log_bytes: engine.metrics.wal_size_bytes.get() as u64,
            slow_requests: self.0.timing.slow_requests(now),
            family_bytes,
            traffic: self.0.heat.of_table(table, now),
        }
    }

    pub fn activities(&self) -> Vec<Activity> {
        self.0.engine.activities.list()
    }

    /// Refuses a file that can be read.
    pub async fn give_up_file(&self, region: u64, name: HFileName) -> Result<()> {
        let elsewhere = || Error::new(ErrorCode::NotServing, format!("region {region} is not open here"));
        let (open, env) = (self.region(region).ok_or_else(elsewhere)?, &self.0.engine.env);
        let Some(file) = open.stored_file(name) else { return Ok(()) };
        if repair::check_file(env, file, false).await?.is_readable {
            return Err(Error::invalid(format!("file {name} can be read")));
        }
        repair::set_aside(&*env.storage, &name.to_string()).await?;
        open.give_up(name).await?;
        let table = &open.schema().name;
        tracing::warn!(table, region, "region {region} of table {table} has given up the damaged file {name}");
        Ok(())
    }
}
