//! The quorum, the servers, their clocks and their disks.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use anyhow::{Result, bail};
use bytesize::ByteSize;
use futures::future::try_join_all;
use widecol_proto::inspector::{NodeReport, ReportNodeRequest};
use widecol_proto::{Error, ErrorCode};

use super::{Doctor, PATIENCE, answer};
use crate::progress::counted;

/// Timestamps and TTLs go by each server's clock.
const MAX_SKEW_MS: i64 = 1000;

struct Examined {
    report: NodeReport,
    /// The least and the most that its clock read when the examination began.
    clock_ms: [i64; 2],
}

impl Doctor {
    async fn examine(&self, node: &str, began: Instant) -> Result<widecol_proto::Result<Examined>> {
        let (mut inspector, asked_ms) = (self.inspector(node)?, began.elapsed().as_millis() as i64);
        let report = tokio::time::timeout(PATIENCE, inspector.report_node(ReportNodeRequest::default())).await;
        match report.map_or(Err(Error::unavailable("it is silent")), answer) {
            Err(error) if matches!(error.code(), ErrorCode::PermissionDenied | ErrorCode::Unauthenticated) => {
                bail!(error)
            }
            report => Ok(report.map(|report| Examined {
                clock_ms: [report.clock_ms - began.elapsed().as_millis() as i64, report.clock_ms - asked_ms],
                report,
            })),
        }
    }

    /// Gives the nodes that answer, or `None` if there is no active master.
    pub(super) async fn check_nodes(&mut self, masters: &[String]) -> Result<Option<Vec<String>>> {
        let (status, began) = (self.admin.status().await, Instant::now());
        let servers = Vec::from_iter(status.iter().flat_map(|status| status.servers()).map(|server| server.address()));
        let addresses = BTreeSet::from_iter(masters.iter().map(String::as_str).chain(servers.iter().copied()));
        let outcomes = try_join_all(addresses.iter().map(|node| self.examine(node, began))).await?;
        let mut nodes = BTreeMap::new();
        for (&address, outcome) in addresses.iter().zip(outcomes) {
            let advice = match masters.iter().any(|master| master == address) {
                true => format!(
                    "Start it. If it is gone for good, run remove_master '{address}' while most masters are up."
                ),
                false => "Start it, or check the network and its --advertise.".into(),
            };
            match outcome {
                Ok(examined) => _ = nodes.insert(address, examined),
                Err(error) => self.problem(&format!("{address} does not answer: {error}"), &advice),
            }
        }
        let voters = nodes.values().filter(|node| node.report.is_voter).count();
        let quorum = format!("{voters} of {} up", counted(masters.len() as u64, "master"));
        match &status {
            Ok(status) => {
                self.conclude(0, &format!("{quorum}, and {} is active", status.active_master()));
                let before = self.problems;
                for dead in status.dead_servers().iter().filter(|dead| !masters.contains(dead)) {
                    self.problem(&format!("the server {dead} is dead"), "Start it, or run clear_deadservers to forget it.");
                }
                if status.servers().iter().all(|server| server.is_draining()) {
                    self.problem("no server takes regions", "Start one, or run recommission_regionserver.");
                }
                self.conclude(before, &format!("{} live", counted(servers.len() as u64, "region server")));
            }
            Err(error) => self.problem(
                &format!("{quorum}, so regions and files cannot be checked: {error}"),
                "Start a majority of the masters, and let them reach each other. If most have lost their --data, run `widecol rebuild`.",
            ),
        }
        self.check_clocks(&nodes);
        self.check_disks(&nodes);
        Ok(status.is_ok().then(|| nodes.into_keys().map(Into::into).collect()))
    }

    fn check_clocks(&mut self, nodes: &BTreeMap<&str, Examined>) {
        let (clocks, before) =
            (Vec::from_iter(nodes.iter().map(|(address, node)| (*address, node.clock_ms))), self.problems);
        if let Some(what) = skew_among(&clocks) {
            self.problem(&what, "Run NTP on every node. No write is lost, but timestamps are off, and so are TTLs.");
        }
        self.conclude(before, "the clocks agree within a second");
    }

    fn check_disks(&mut self, nodes: &BTreeMap<&str, Examined>) {
        let before = self.problems;
        for (address, Examined { report, .. }) in nodes {
            let (reserve, unflushed) =
                (report.disk_reserve_bytes, report.server.as_ref().map_or(0, |server| server.memstore_bytes));
            if let Some(free) = report.free_disk_bytes.filter(|&free| free < reserve.saturating_mul(2) + unflushed) {
                let what = format!(
                    "{address} has {} of disk free, and refuses writes below {}",
                    ByteSize(free),
                    ByteSize(reserve + unflushed)
                );
                self.problem(&what, "Add room, or drop tables or snapshots.");
            }
        }
        let least = nodes.values().filter_map(|node| node.report.free_disk_bytes).min();
        least
            .into_iter()
            .for_each(|least| self.conclude(before, &format!("every disk has at least {} free", ByteSize(least))));
    }
}

/// Only one that slow answers cannot explain.
fn skew_among(clocks: &[(&str, [i64; 2])]) -> Option<String> {
    let (ahead, [least_ms, _]) = clocks.iter().max_by_key(|(_, [least_ms, _])| least_ms)?;
    let (behind, [_, most_ms]) = clocks.iter().min_by_key(|(_, [_, most_ms])| most_ms)?;
    let seconds = Some(least_ms - most_ms).filter(|&skew_ms| skew_ms > MAX_SKEW_MS)? as f64 / 1000.0;
    Some(format!("the clock of {ahead} is {seconds:.1} s ahead of that of {behind}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_answer_is_no_skew() {
        assert_eq!(skew_among(&[("a", [0, 10]), ("b", [-4000, 5])]), None);
        assert_eq!(
            skew_among(&[("a", [0, 10]), ("b", [-4000, -2500])]).unwrap(),
            "the clock of a is 2.5 s ahead of that of b"
        );
    }
}
