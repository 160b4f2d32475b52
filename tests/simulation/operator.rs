//! A simulated operator, who gives random orders (admin calls), one at a time.
//!
//! Any order may be refused or may time out. But an order that reports success must have had its
//! effect, and no order may fail with an internal error or with damaged data. The operator undoes
//! its own disables, unassigns and drains. It never helps the cluster to recover from a fault.

use std::collections::BTreeSet;
use std::time::Duration;

use rand::Rng;
use rand::rngs::StdRng;
use tokio::time::sleep;
use widecol_client::{
    Admin, Client, ErrorKind, FamilySchema, RegionInfo, RegionState, TableSchema, TableState,
    Target,
};

use super::network::address;
use super::plan::{Plan, draw_family_attributes, pick, time_between};
use super::{Finding, journal};
use crate::testkit::checkers::{Checkers, FAMILIES, Failure};

/// A column family that the operator adds to the checked tables, and drops again.
const SPARE_FAMILY: &str = "x";

pub struct Operator<'a> {
    name: &'a str,
    plan: &'a Plan,
    checkers: &'a Checkers,
    client: &'a Client,
    admin: Admin,
    random: StdRng,
    /// The number of orders so far, which makes the names of snapshots and tables unique.
    orders: u64,
    /// This field and the next two hold what the operator may have to undo.
    disabled: BTreeSet<String>,
    unassigned: BTreeSet<u64>,
    drained: BTreeSet<String>,
}

/// Why an order did not succeed.
enum OrderError {
    Call(widecol_client::Error),
    /// The order reported success, but its effect was wrong.
    WrongEffect(Finding),
}

impl From<widecol_client::Error> for OrderError {
    fn from(error: widecol_client::Error) -> Self {
        Self::Call(error)
    }
}

type OrderResult = Result<(), OrderError>;

fn expect(is_true: bool, otherwise: &str) -> OrderResult {
    if is_true {
        Ok(())
    } else {
        Err(OrderError::WrongEffect(Finding::new("Order", otherwise)))
    }
}

impl<'a> Operator<'a> {
    pub fn new(
        name: &'a str,
        plan: &'a Plan,
        checkers: &'a Checkers,
        client: &'a Client,
        random: StdRng,
    ) -> Self {
        Self {
            name,
            plan,
            checkers,
            client,
            admin: client.admin(),
            random,
            orders: 0,
            disabled: BTreeSet::new(),
            unassigned: BTreeSet::new(),
            drained: BTreeSet::new(),
        }
    }

    /// Gives orders until `must_stop` returns true, and then undoes them.
    pub async fn run(mut self, must_stop: impl Fn() -> bool) -> Result<(), Finding> {
        while !must_stop() {
            self.orders += 1;
            check_result(self.give_order().await)?;
            sleep(time_between(&mut self.random, 20, 1500)).await;
            check_result(self.undo_orders().await)?;
        }

        // An order that timed out may still be on its way. Wait for it before the last undo.
        sleep(Duration::from_secs(1)).await;
        while !check_result(self.undo_orders().await)? {
            sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    }

    async fn give_order(&mut self) -> OrderResult {
        let table = pick(&mut self.random, &Vec::from_iter(self.checkers.tables())).to_owned();
        let regions = self.admin.list_regions(&table).await?;
        let index = self.random.random_range(0..regions.len());
        let server = address(self.random.random_range(0..self.plan.nodes));
        let region = regions[index].id();
        let target = pick(
            &mut self.random,
            &[Target::Table(table.clone()), Target::Region(region)],
        );

        // Every run needs a split, so the operator orders nothing else until one has happened.
        let choices = if self.plan.changes_masters { 28 } else { 20 };
        let choice = if journal::counted("split") == 0 {
            0
        } else {
            self.random.random_range(0..choices)
        };
        let announce = |order: &str| {
            journal::note(format_args!(
                "order to {order}: table {table}, region {region}, server {server}"
            ));
            journal::count(&format!("order to {order}"));
        };
        match choice {
            0..3 => {
                announce("split");
                if self.random.random_bool(0.5) {
                    let key = format!("{:08x}", self.random.random::<u32>());
                    self.admin.split(&table).at(key).await?;
                } else {
                    self.admin.split(Target::Region(region)).await?;
                }
            }
            3..6 => {
                announce("merge");
                let neighbours = regions[index.saturating_sub(1)..]
                    .iter()
                    .take(self.random.random_range(2..=3));
                self.admin
                    .merge_regions(neighbours.map(RegionInfo::id))
                    .await?;
            }
            6..9 => {
                announce("move");
                self.admin.move_region(region).to(&server).await?;
            }
            9 => self.admin.flush(target).await?,
            10 => self.admin.compact(target).await?,
            11 => self.admin.compact(target).major().await?,
            12 | 13 => {
                announce("snapshot");
                self.snapshot(&table).await?;
            }
            14 | 15 => {
                announce("alter");
                self.alter(&table).await?;
            }
            16 => {
                announce("replace a table");
                self.replace_table().await?;
            }
            20.. => {
                announce("change masters");
                // The first node stays a master, so that clients and nodes can find the others.
                let other = address(self.random.random_range(1..self.plan.nodes));
                if self.random.random() {
                    self.admin.add_master(other).await?;
                } else {
                    self.admin.remove_master(other).await?;
                }
            }
            _ => match self.random.random_range(0..3) {
                0 => {
                    announce("disable");
                    self.disabled.insert(table.clone());
                    self.admin.disable_table(&table).await?;
                }
                1 => {
                    announce("unassign");
                    self.unassigned.insert(region);
                    self.admin.unassign(region).await?;
                }
                _ => {
                    announce("drain");
                    self.drained.insert(server.clone());
                    self.admin.drain(&server).await?;
                }
            },
        }
        Ok(())
    }

    async fn undo_orders(&self) -> OrderResult {
        for table in &self.disabled {
            let state = self.admin.describe_table(table).await?.state();
            if matches!(state, TableState::Disabled | TableState::Disabling) {
                self.admin.enable_table(table).await?;
            }
        }
        if !self.unassigned.is_empty() {
            for table in self.checkers.tables() {
                for region in self.admin.list_regions(table).await? {
                    if region.state() == RegionState::Closed
                        && self.unassigned.contains(&region.id())
                    {
                        self.admin.assign(region.id()).await?;
                    }
                }
            }
        }
        if !self.drained.is_empty() {
            for server in self.admin.status().await?.servers() {
                if server.is_draining() && self.drained.contains(server.address()) {
                    self.admin.undrain(server.address()).await?;
                }
            }
        }
        Ok(())
    }

    /// Takes a snapshot, clones it, and checks the clone. Some snapshots and clones are left
    /// behind, so that their files must outlive those of the source table.
    async fn snapshot(&mut self, table: &str) -> OrderResult {
        let name = format!("copy_{}{}", self.name, self.orders);
        let mark = self.checkers.mark(table);
        self.admin.create_snapshot(&name, table).await?;
        if self.random.random() {
            self.admin.compact(table).major().await?;
        }
        self.admin.clone_snapshot(&name, &name).await?;
        if self.random.random_ratio(3, 4) {
            self.admin.delete_snapshot(&name).await?;
        }
        match self.checkers.check_copy(self.client, &name, &mark).await {
            Ok(()) => journal::count("checked clone"),
            Err(Failure::Call(error)) => return Err(error.into()),
            Err(Failure::Violation(violation)) => {
                return Err(OrderError::WrongEffect(violation.into()));
            }
        }
        if self.random.random_ratio(3, 4) {
            self.admin.disable_table(&name).await?;
            self.admin.drop_table(&name).await?;
        }
        Ok(())
    }

    /// Changes a column family, and checks that a dropped column family does not come back.
    async fn alter(&mut self, table: &str) -> OrderResult {
        let family = FamilySchema::new(pick(&mut self.random, &FAMILIES));
        let alter = self.admin.alter_table(table);
        let spare = FamilySchema::new(SPARE_FAMILY);
        alter
            .clone()
            .set_family(draw_family_attributes(&mut self.random, family))
            .set_family(spare.clone())
            // With a far larger limit, the regions that have split by size may merge again.
            .set_attribute("MAX_FILESIZE", (2 << 20).to_string())
            .await?;

        let table = self.client.table(table);
        let row = format!("{:08x}-spare", self.random.random::<u32>());
        table.put(&row).set(SPARE_FAMILY, "q", "v").await?;
        alter.clone().drop_family(SPARE_FAMILY).await?;
        alter.set_family(spare).await?;
        expect(
            table.get(&row).await?.is_none(),
            "a family that was dropped and added again is not empty",
        )
    }

    /// Checks a range delete, a truncate and a restore, in a scratch table.
    async fn replace_table(&mut self) -> OrderResult {
        let name = &format!("scratch_{}{}", self.name, self.orders);
        let table = self.client.table(name);
        self.admin
            .create_table(TableSchema::new(name).with_family(FamilySchema::new("f")))
            .split_keys(["m"])
            .await?;
        for row in ["a", "k", "n", "z"] {
            table.put(row).set("f", "q", "v").await?;
        }
        table.delete_range("b".."y").await?;
        self.admin.create_snapshot(name, name).await?;

        self.admin.disable_table(name).await?;
        self.admin.truncate_table(name).await?;
        expect(
            crate::testkit::support::keys(&table).await?.is_empty(),
            "a truncated table has rows",
        )?;

        self.admin.disable_table(name).await?;
        self.admin.restore_snapshot(name).await?;
        self.admin.delete_snapshot(name).await?;
        self.admin.enable_table(name).await?;
        expect(
            crate::testkit::support::keys(&table).await? == ["a", "z"],
            "a restored table has other rows than its snapshot",
        )?;
        self.admin.disable_table(name).await?;
        Ok(self.admin.drop_table(name).await?)
    }
}

/// Returns whether the order was carried out, or a finding if its failure shows a bug.
fn check_result(outcome: OrderResult) -> Result<bool, Finding> {
    match outcome {
        Ok(()) => Ok(true),
        Err(OrderError::WrongEffect(finding)) => Err(finding),
        Err(OrderError::Call(error))
            if matches!(error.kind(), ErrorKind::Internal | ErrorKind::DataDamaged) =>
        {
            Err(Finding::new(
                "Order",
                format!("an order got {:?}: {error}", error.reason()),
            ))
        }
        Err(OrderError::Call(error)) => {
            journal::note(format_args!("the order failed: {error}"));
            Ok(false)
        }
    }
}
