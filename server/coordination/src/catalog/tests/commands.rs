//! The commands, case by case.

use widecol_proto::internal::{DeadLog, LogSegment, ManifestRef, RegisterRequest, SplitWish};
use widecol_proto::v1::TableState;
use widecol_proto::{Error, ErrorCode};

use super::Checked;
use crate::catalog::RegionState::{Gone, Offline, Open, Split};
use crate::catalog::command::*;
use crate::catalog::{Catalog, Key, MAX_REQUESTS, Member, Outcome, Region};
use crate::testing::{create, family};

impl Checked {
    /// Makes a catalog with server 1 and the enabled table `t`. The table has the id 1, and its
    /// regions are numbered from 1.
    pub(super) fn with_table(split_keys: &[&'static str]) -> Self {
        let mut checked = Self::default();
        checked.register();
        checked.apply(create("t", split_keys));
        for region in 1..=split_keys.len() as u64 + 1 {
            checked.open(region);
        }
        checked
    }

    pub(super) fn apply(&mut self, command: Command) -> Outcome {
        self.apply_once(0, command).unwrap()
    }

    pub(super) fn refusal(&mut self, command: Command) -> (ErrorCode, String) {
        let error = self.apply_once(0, command).unwrap_err();
        (error.code(), error.message)
    }

    fn region(&self, id: u64) -> &Region {
        self.catalog.region(id).unwrap()
    }

    fn table_state(&self) -> TableState {
        self.catalog.table_named("t").unwrap().state()
    }

    fn starts(&self, table: u64) -> Vec<&str> {
        self.catalog
            .regions_of(table)
            .map(|region| str::from_utf8(&region.range.start).unwrap())
            .collect()
    }

    fn register(&mut self) -> u64 {
        self.apply(Command::Register(RegisterRequest {
            replica_zone: None,
            node_id: 7,
            address: "a:1".to_owned(),
            boot: 1,
        }))
        .incarnation
    }

    fn fence(&mut self, incarnation: u64, length: u64) {
        self.apply(Command::Fenced(DeadLog {
            incarnation,
            is_uncollected: false,
            segments: vec![LogSegment {
                number: 0,
                length,
                ..LogSegment::default()
            }],
        }));
    }

    fn assign(&mut self, region: u64) {
        let incarnation = self.catalog.cluster().last_incarnation;
        self.apply(Command::Assign(Assignments {
            regions: vec![Assignment {
                region,
                incarnation,
            }],
        }));
    }

    fn report(&mut self, region: u64, failure: Option<Error>) {
        let epoch = self.region(region).epoch;
        self.apply(Command::Opened(Openings {
            regions: vec![Opening {
                region,
                epoch,
                failure,
            }],
        }));
    }

    fn open(&mut self, region: u64) {
        self.assign(region);
        self.report(region, None);
    }

    fn close(&mut self, region: u64) {
        self.apply(Command::Closed(ManifestRef {
            region,
            epoch: self.region(region).epoch,
            number: 9,
        }));
    }

    fn split(&self, region: u64, key: &'static str) -> Command {
        let epoch = self.region(region).epoch;
        Command::BeginSplits(Splits {
            regions: vec![SplitWish {
                region,
                epoch,
                key: key.into(),
                cause: 0,
            }],
        })
    }

    fn disable(&mut self) {
        let table = self.apply(Command::DisableTable("t".to_owned())).table;
        let regions: Vec<_> = self.catalog.all_regions_of(table).collect();
        for region in regions {
            self.close(region);
        }
    }

    fn forget_all(&mut self) {
        let ids = || (1..10).collect();
        self.apply(Command::Forget(Forget {
            servers: ids(),
            regions: ids(),
            tables: ids(),
        }));
    }
}

#[test]
fn the_first_identity_stays_and_its_generation_starts_every_counter() {
    let mut checked = Checked::default();
    let identity = |id: &str| Identity {
        id: id.to_owned(),
        generation: 2,
    };
    checked.apply(Command::Found(identity("a")));
    checked.apply(Command::Found(identity("b")));
    checked.apply(Command::Anchored(identity("b")));
    assert_eq!(checked.catalog.identity(), Some(identity("a")));
    assert!(!checked.catalog.cluster().anchored);
    checked.apply(Command::Anchored(identity("a")));
    assert!(checked.catalog.cluster().anchored);

    let first = (2 << 48) + 1;
    assert_eq!(checked.register(), first);
    assert_eq!(checked.apply(create("t", &[])).table, first);
    checked.assign(first);
    assert_eq!(checked.region(first).epoch, first);
}

#[test]
fn a_table_is_enabled_when_its_last_region_has_opened() {
    let mut checked = Checked::default();
    checked.register();
    checked.apply(create("t", &["m"]));
    checked.open(1);
    assert_eq!(checked.table_state(), TableState::Enabling);
    checked.open(2);
    assert_eq!(checked.table_state(), TableState::Enabled);
    assert_eq!(checked.starts(1), vec!["", "m"]);
}

#[test]
fn a_key_finds_its_region_and_the_one_below() {
    let catalog = Checked::with_table(&["g", "p"]).catalog;
    let found = |row: &str| {
        let holder = catalog.regions_from(1, row.as_bytes()).next().unwrap();
        (
            holder.id,
            catalog.region_below(1, row.as_bytes()).unwrap().id,
        )
    };
    assert_eq!(
        ["", "a", "g", "g\0", "p", "z"].map(found),
        [(1, 3), (1, 1), (2, 1), (2, 2), (3, 2), (3, 3)]
    );
}

#[test]
fn refusals_name_their_cause() {
    use ErrorCode::*;
    let mut checked = Checked::with_table(&[]);
    let name = || "t".to_owned();
    let enabled = (TableEnabled, "table t is enabled".to_owned());
    assert_eq!(
        checked.refusal(create("t", &[])),
        (TableExists, "table t already exists".to_owned())
    );
    assert_eq!(checked.refusal(Command::EnableTable(name())), enabled);
    assert_eq!(checked.refusal(Command::DropTable(name())), enabled);
    let truncate = Command::TruncateTable(TruncateTable {
        table: name(),
        preserve_splits: true,
    });
    assert_eq!(checked.refusal(truncate), enabled);
    let missing = (TableNotFound, r"table 'u\x0A' does not exist".to_owned());
    assert_eq!(
        checked.refusal(Command::DisableTable("u\n".to_owned())),
        missing
    );
    for keys in [["b", "a"], ["a", "a"], ["", "a"]] {
        assert_eq!(checked.refusal(create("u", &keys)).0, InvalidArgument);
    }
    checked.apply(Command::DisableTable("default:t".to_owned()));
    assert_eq!(
        checked.refusal(Command::DisableTable(name())),
        (TableDisabled, "table t is being disabled".to_owned())
    );
}

#[test]
fn an_alter_needs_the_latest_version_and_a_recreated_family_gets_a_new_id() {
    let mut checked = Checked::with_table(&[]);
    let mut schema = checked.catalog.table(1).unwrap().schema.clone();
    schema.families = vec![family("f")];
    let outcome = checked.apply(Command::AlterTable(schema.clone()));
    assert_eq!(outcome.schema_version, 2);
    assert_eq!(checked.catalog.table(1).unwrap().schema.families[0].id, 2);
    assert_eq!(
        checked.refusal(Command::AlterTable(schema)).0,
        ErrorCode::Busy
    );
}

#[test]
fn a_dead_servers_region_waits_for_the_fence_and_holds_the_log_until_it_reopens() {
    let mut checked = Checked::with_table(&[]);
    checked.fence(1, 5);
    assert!(checked.catalog.is_live(1), "only the dead are fenced");
    checked.register();
    checked.assign(1);
    assert_eq!(checked.region(1).state(), Offline);
    assert_eq!(checked.region(1).epoch, 1);

    checked.fence(1, 10);
    checked.fence(1, 20);
    assert_eq!(
        checked.catalog.server(1).unwrap().segments[0].length,
        10,
        "the end of a log is fixed once"
    );
    checked.assign(1);
    // The owner dies before its opening is recorded, and its report comes late.
    checked.register();
    checked.report(1, None);
    checked.fence(2, 0);
    checked.forget_all();
    assert_eq!(checked.region(1).state(), Offline);
    assert_eq!(checked.region(1).dead_logs, [1, 2]);

    checked.open(1);
    checked.forget_all();
    let servers = checked.catalog.servers();
    let incarnations: Vec<_> = servers.map(|server| server.incarnation).collect();
    assert_eq!(incarnations, [3]);
}

#[test]
fn a_parent_stays_until_both_daughters_have_opened() {
    let mut checked = Checked::with_table(&["m"]);
    for outside in ["", "m", "z"] {
        assert_eq!(
            checked.refusal(checked.split(1, outside)).0,
            ErrorCode::Busy
        );
    }
    checked.apply(checked.split(1, "f"));
    checked.close(1);
    assert_eq!(checked.starts(1), ["", "f", "m"]);
    assert_eq!(
        checked.region(4).parents,
        [ManifestRef {
            region: 1,
            epoch: 1,
            number: 9
        }]
    );

    checked.open(3);
    checked.forget_all();
    assert_eq!(checked.region(1).state(), Split);
    assert_eq!(checked.refusal(checked.split(3, "c")).0, ErrorCode::Busy);
    checked.open(4);
    assert_eq!(checked.region(1).state(), Gone);
}

#[test]
fn a_split_commits_only_by_a_closed_manifest_of_the_current_epoch() {
    let mut checked = Checked::with_table(&[]);
    checked.apply(checked.split(1, "f"));
    checked.register();
    checked.close(1);
    checked.fence(1, 0);
    checked.open(1);
    checked.apply(Command::Closed(ManifestRef {
        region: 1,
        epoch: 1,
        number: 9,
    }));
    assert_eq!(checked.region(1).state(), Open);
    assert_eq!(checked.starts(1), vec![""]);
    checked.close(1);
    assert_eq!(checked.starts(1), ["", "f"]);
}

#[test]
fn disabling_overtakes_a_split() {
    let mut checked = Checked::with_table(&[]);
    checked.apply(checked.split(1, "f"));
    checked.disable();
    assert_eq!(checked.table_state(), TableState::Disabled);
    assert_eq!(checked.starts(1), vec![""]);
    assert!(checked.region(1).split_key.is_empty());
}

#[test]
fn a_table_is_disabled_around_a_failed_region_which_keeps_its_logs() {
    let mut checked = Checked::with_table(&[]);
    let failure = Some(Error::damaged("wal/1/0", "a test says so"));
    checked.register();
    checked.fence(1, 0);
    checked.assign(1);
    checked.report(1, failure.clone());
    checked.disable();
    assert_eq!(checked.table_state(), TableState::Disabling);
    checked.report(1, failure.clone());
    assert_eq!(checked.table_state(), TableState::Disabled);
    assert_eq!(&checked.region(1).failure, &failure);
    assert!(!checked.catalog.is_log_unneeded(1));

    checked.apply(Command::EnableTable("t".to_owned()));
    checked.report(1, None);
    assert_eq!(checked.table_state(), TableState::Enabled);
    assert_eq!(checked.region(1).state(), Open);
}

#[test]
fn truncating_makes_a_new_table_with_or_without_the_splits() {
    for (preserve_splits, starts) in [(true, vec!["", "m"]), (false, vec![""])] {
        let mut checked = Checked::with_table(&["m"]);
        checked.disable();
        let outcome = checked.apply(Command::TruncateTable(TruncateTable {
            table: "t".to_owned(),
            preserve_splits,
        }));
        assert_eq!(outcome.dropped_table, Some(1));
        assert_eq!(outcome.table, 2);
        assert_eq!(checked.starts(2), starts);
        assert_eq!(checked.region(1).state(), Gone);
        assert_eq!(checked.region(3).file_tables, [2]);
    }
}

#[test]
fn a_dropped_table_is_forgotten_only_once_storage_has_its_drop_record() {
    let mut checked = Checked::with_table(&[]);
    checked.disable();
    checked.apply(Command::DropTable("t".to_owned()));
    checked.apply(Command::SchemaStored(SchemaVersion {
        table: 1,
        version: 1,
    }));
    checked.forget_all();
    assert!(checked.catalog.table(1).is_some());
    assert!(checked.catalog.table_named("t").is_err());
    checked.apply(Command::SchemaStored(SchemaVersion {
        table: 1,
        version: 2,
    }));
    checked.forget_all();
    assert!(checked.catalog.table(1).is_none());
    assert_eq!(
        [0, 1, 2].map(|id| checked.catalog.has_issued(Key::Table(id))),
        [false, true, false]
    );
}

#[test]
fn a_repeated_request_applies_once_while_it_is_remembered() {
    let mut catalog = Catalog::default();
    let first = catalog.apply(1, create("t", &[])).unwrap();
    assert!(catalog.apply(2, create("t", &[])).is_err());
    assert!(catalog.outcome_of(2).is_none());
    for request_id in 2..=MAX_REQUESTS as u64 {
        catalog
            .apply(request_id, Command::Forget(Forget::default()))
            .unwrap();
    }
    assert_eq!(catalog.apply(1, create("t", &[])), Ok(first));
    catalog
        .apply(u64::MAX, Command::Forget(Forget::default()))
        .unwrap();
    assert_eq!(catalog.outcome_of(1), None);
    assert_eq!(catalog.requests.len(), MAX_REQUESTS);
}

#[test]
fn only_a_new_process_proves_that_an_earlier_incarnation_answers_no_reads() {
    let mut checked = Checked::default();
    let register = |checked: &mut Checked, boot| {
        let request = RegisterRequest {
            replica_zone: None,
            node_id: 7,
            address: "a:1".to_owned(),
            boot,
        };
        checked.apply(Command::Register(request));
    };
    let has_first_stopped = |checked: &Checked| checked.catalog.server(1).unwrap().has_stopped;

    register(&mut checked, 1);
    assert!(checked.catalog.is_live(1));
    assert!(!has_first_stopped(&checked));

    // The same process registers again.
    register(&mut checked, 1);
    assert!(!checked.catalog.is_live(1));
    assert!(!has_first_stopped(&checked));

    // A new process of the same node registers.
    register(&mut checked, 2);
    assert!(!checked.catalog.is_live(1));
    assert!(has_first_stopped(&checked));
}

#[test]
fn the_last_master_with_a_vote_cannot_be_removed() {
    let mut checked = Checked::default();
    for (id, is_learner) in [(1, false), (2, false), (3, true)] {
        checked.apply(Command::SetMember(Member {
            id,
            address: format!("m:{id}"),
            is_learner,
        }));
    }
    checked.apply(Command::RemoveMember(1));
    let refusal = (
        ErrorCode::InvalidArgument,
        "m:2 is the last master, so it cannot be removed".to_owned(),
    );
    assert_eq!(checked.refusal(Command::RemoveMember(2)), refusal);
    checked.apply(Command::RemoveMember(3));
    assert_eq!(checked.refusal(Command::RemoveMember(2)), refusal);
}
