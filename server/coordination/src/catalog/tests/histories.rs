//! Applies random commands, some of them out of date, while `Checked` checks the invariants.

use std::collections::BTreeSet;

use bytes::Bytes;
use rand::rngs::StdRng;
use rand::seq::IteratorRandom;
use rand::{Rng, SeedableRng};
use widecol_proto::Error;
use widecol_proto::internal::{DeadLog, ManifestRef, RegisterRequest, SplitWish};
use widecol_proto::v1::{AlterNamespaceRequest, Namespace, SnapshotRequest};
use widecol_storage::record;

use super::Checked;
use crate::catalog::command::*;
use crate::catalog::{Catalog, RegionState};
use crate::testing::{create, family, seeds};

/// What a random command is about.
struct Subject {
    table: String,
    incarnation: u64,
    region: u64,
    /// The region's epoch, or sometimes the epoch before it.
    epoch: u64,
}

/// Returns `None` if the chosen command makes no sense for this catalog.
fn random_command(catalog: &Catalog, random: &mut StdRng) -> Option<Command> {
    let table = ["t", "n:u"][random.random_range(0..2)].to_owned();
    let incarnation = catalog.servers.keys().copied().choose(random).unwrap_or(1);
    let region = catalog.regions.values().choose(random);
    let (region, epoch) = region.map_or((1, 1), |region| (region.id, region.epoch));
    let epoch = epoch.saturating_sub(random.random_ratio(1, 10).into());
    let subject = Subject {
        table,
        incarnation,
        region,
        epoch,
    };

    // The width of a command's range, here and in the functions below, is its weight.
    let roll = random.random_range(0..133);
    match roll {
        0..10 | 124 => Some(server_command(roll, &subject, random)),
        10..23 => table_command(roll, subject.table, catalog, random),
        23..114 => region_command(roll, &subject, catalog, random),
        114..124 => snapshot_command(roll, subject.table, catalog, random),
        _ => Some(namespace_command(roll, &subject, catalog, random)),
    }
}

fn server_command(roll: i32, subject: &Subject, random: &mut StdRng) -> Command {
    match roll {
        0..2 => {
            // Two of the three nodes share an address, like a node that has lost its disk and has
            // come back with a new id.
            let node_id = random.random_range(0..3);
            Command::Register(RegisterRequest {
                replica_zone: None,
                node_id,
                address: format!("a:{}", node_id.max(1)),
                boot: random.random_range(0..2),
            })
        }
        2..10 => Command::Fenced(DeadLog {
            incarnation: subject.incarnation,
            is_uncollected: false,
            segments: Vec::new(),
        }),
        _ => Command::DeclareDead(subject.incarnation),
    }
}

fn table_command(
    roll: i32,
    name: String,
    catalog: &Catalog,
    random: &mut StdRng,
) -> Option<Command> {
    Some(match roll {
        10..12 => create(&name, &["h", "q"][..random.random_range(0..3)]),
        12..14 => {
            let mut schema = catalog.table_named(&name).ok()?.schema.clone();
            schema.families = vec![
                schema.families.pop()?,
                family(&format!("f{}", schema.version)),
            ];
            Command::AlterTable(schema)
        }
        14..16 => Command::DisableTable(name),
        16..18 => Command::EnableTable(name),
        18 => Command::TruncateTable(TruncateTable {
            table: name,
            preserve_splits: random.random(),
        }),
        19 => Command::DropTable(name),
        _ => {
            let tables = catalog.tables.values();
            let storable = tables.filter(|table| !table.is_snapshot_under_way());
            let schema = &storable.choose(random)?.schema;
            Command::SchemaStored(SchemaVersion {
                table: schema.id,
                version: schema.version,
            })
        }
    })
}

fn region_command(
    roll: i32,
    subject: &Subject,
    catalog: &Catalog,
    random: &mut StdRng,
) -> Option<Command> {
    let Subject {
        incarnation,
        region,
        epoch,
        ..
    } = *subject;
    let assignments = Assignments {
        regions: vec![Assignment {
            region,
            incarnation,
        }],
    };
    Some(match roll {
        23..48 => Command::Assign(assignments),
        48..73 => {
            let failure = random_failure(random);
            Command::Opened(Openings {
                regions: vec![Opening {
                    region,
                    epoch,
                    failure,
                }],
            })
        }
        73..82 => {
            let key = Bytes::from(vec![random.random_range(b'a'..=b'z')]);
            Command::BeginSplits(Splits {
                regions: vec![SplitWish {
                    region,
                    epoch,
                    key,
                    cause: 0,
                }],
            })
        }
        82..94 => Command::Closed(ManifestRef {
            region,
            epoch,
            number: 0,
        }),
        94..100 => Command::Forget(Forget {
            servers: vec![incarnation],
            regions: catalog.regions.keys().copied().collect(),
            tables: catalog.tables.keys().copied().collect(),
        }),
        100..108 => {
            let lower = catalog.region(region)?;
            let upper = catalog.regions_from(lower.table, &lower.range.end).next()?;
            Command::BeginMerge(Merge {
                lower: region,
                upper: upper.id,
            })
        }
        108..110 => Command::BeginMoves(assignments),
        110 => Command::Unassign(region),
        _ => Command::Reassign(region),
    })
}

fn snapshot_command(
    roll: i32,
    table: String,
    catalog: &Catalog,
    random: &mut StdRng,
) -> Option<Command> {
    Some(match roll {
        114 => Command::BeginSnapshot(BeginSnapshot {
            name: "s".to_owned(),
            table,
            created_ms: 0,
        }),
        115 => Command::AttemptSnapshot(catalog.snapshots().next()?.schema.id),
        116..120 => {
            let snapshot = catalog.snapshots().next()?.schema.id;
            let failure = random_failure(random);
            let epoch = catalog.regions_of(snapshot).next()?.epoch;
            Command::EndSnapshot(EndSnapshot {
                snapshot,
                epoch,
                failure,
            })
        }
        120..123 => {
            let is_clone: bool = random.random();
            Command::UseSnapshot(SnapshotRequest {
                snapshot: "s".to_owned(),
                table: if is_clone { table } else { String::new() },
                request_id: 0,
            })
        }
        _ => Command::DeleteSnapshot("s".to_owned()),
    })
}

fn namespace_command(
    roll: i32,
    subject: &Subject,
    catalog: &Catalog,
    random: &mut StdRng,
) -> Command {
    match roll {
        125..127 => Command::CreateNamespace(Namespace {
            name: "n".to_owned(),
            ..Namespace::default()
        }),
        127 => Command::AlterNamespace(AlterNamespaceRequest {
            namespace: ["n", "default"][random.random_range(0..2)].to_owned(),
            set: [("k".to_owned(), subject.epoch.to_string())].into(),
            ..AlterNamespaceRequest::default()
        }),
        128..131 => Command::DropNamespace("n".to_owned()),
        _ => {
            let lag = random.random_range(0..2);
            Command::NamespacesStored(catalog.namespaces.version.saturating_sub(lag))
        }
    }
}

fn random_failure(random: &mut StdRng) -> Option<Error> {
    let fails = random.random_ratio(1, 4);
    fails.then(|| Error::internal("a test says so"))
}

#[test]
fn random_commands_keep_every_invariant() {
    let mut reached = BTreeSet::new();
    let mut refusals = BTreeSet::new();
    for seed in seeds(8) {
        let mut checked = Checked::default();
        let mut random = StdRng::seed_from_u64(seed);
        for _ in 0..800 {
            let Some(command) = random_command(&checked.catalog, &mut random) else {
                continue;
            };
            let request_id = if random.random_ratio(1, 20) {
                random.random_range(1..10)
            } else {
                0
            };
            let proposal = Proposal {
                request_id,
                command: Some(command.clone()),
            };
            let encoded = record::encode("p", &proposal);
            assert!(record::decode::<Proposal>("p", &encoded).unwrap() == proposal);

            if let Err(error) = checked.apply_once(request_id, command) {
                refusals.insert(error.message);
            }
            for region in checked.catalog.regions.values() {
                reached.insert((region.state, region.parked));
            }
        }
    }

    // Check that the histories have reached the rare cases.
    for refusal in [
        "namespace n is not empty",
        "namespace n is still being created",
    ] {
        assert!(
            refusals.iter().any(|message| message.starts_with(refusal)),
            "{refusal}"
        );
    }
    let is_reached = |state: RegionState, parked| reached.contains(&(state.into(), parked));
    assert!(is_reached(RegionState::Split, false));
    assert!(is_reached(RegionState::Gone, false));
    assert!(is_reached(RegionState::Closed, false));
    assert!(is_reached(RegionState::Opening, true));
}
