//! A history with every catalog command, in an order in which no command is refused.
//!
//! The catalog issues the ids of tables, regions and epochs in sequence, so each part of the
//! history depends on the parts before it.

use widecol_coordination::catalog::Member;
use widecol_coordination::catalog::command::*;
use widecol_proto::Error;
use widecol_proto::internal::{DeadLog, ManifestRef, RegisterRequest, SplitWish};
use widecol_proto::v1::{
    AlterNamespaceRequest, DrainRequest, FamilySchema, Namespace, SnapshotRequest, SwitchRequest,
    TableSchema,
};

const NAMESPACE: &str = "n";
const TABLE: &str = "n:t";
const SNAPSHOT: &str = "s";

pub fn history() -> Vec<Command> {
    [
        found_cluster(),
        create_table(),
        split_and_merge(),
        snapshot_and_clone(),
        alter_and_move(),
        lose_server(),
        truncate_and_drop(),
    ]
    .concat()
}

fn found_cluster() -> Vec<Command> {
    let identity = Identity {
        id: "c".into(),
        generation: 0,
    };
    let register = |node_id| {
        Command::Register(RegisterRequest {
            replica_zone: None,
            node_id,
            address: format!("s:{node_id}"),
            boot: 0,
        })
    };
    let set_member = |id| {
        Command::SetMember(Member {
            id,
            address: format!("m:{id}"),
            is_learner: id > 1,
        })
    };
    vec![
        Command::Found(identity.clone()),
        Command::Anchored(identity),
        register(1),
        register(2),
        set_member(1),
        set_member(2),
        Command::RemoveMember(2),
    ]
}

/// Creates table 1, with the regions 1 and 2.
fn create_table() -> Vec<Command> {
    vec![
        Command::CreateNamespace(Namespace {
            name: NAMESPACE.into(),
            ..Namespace::default()
        }),
        Command::AlterNamespace(AlterNamespaceRequest {
            namespace: NAMESPACE.into(),
            ..Default::default()
        }),
        Command::NamespacesStored(2),
        Command::CreateTable(CreateTable {
            schema: schema(),
            split_keys: vec!["m".into()],
        }),
        schema_stored(1, 1),
        assign(1, 1),
        opened(1, 1),
        assign(2, 1),
        opened(2, 2),
    ]
}

/// Splits region 1 into 3 and 4, and then merges 4 and 2 into 5.
fn split_and_merge() -> Vec<Command> {
    let split = SplitWish {
        region: 1,
        epoch: 1,
        key: "k".into(),
        cause: 0,
    };
    vec![
        Command::BeginSplits(Splits {
            regions: vec![split],
        }),
        closed(1, 1),
        assign(3, 1),
        opened(3, 3),
        assign(4, 1),
        opened(4, 4),
        Command::BeginMerge(Merge { lower: 4, upper: 2 }),
        closed(4, 4),
        closed(2, 2),
        assign(5, 1),
        opened(5, 5),
    ]
}

/// The snapshot is table 2, with the regions 6 and 7. Its clone has the regions 8 and 9.
fn snapshot_and_clone() -> Vec<Command> {
    vec![
        Command::BeginSnapshot(BeginSnapshot {
            name: SNAPSHOT.into(),
            table: TABLE.into(),
            created_ms: 1,
        }),
        Command::AttemptSnapshot(2),
        Command::EndSnapshot(EndSnapshot {
            snapshot: 2,
            epoch: 6,
            failure: None,
        }),
        schema_stored(2, 1),
        Command::UseSnapshot(SnapshotRequest {
            snapshot: SNAPSHOT.into(),
            table: "u".into(),
            request_id: 0,
        }),
        assign(8, 1),
        opened(8, 7),
        assign(9, 1),
        opened(9, 8),
        Command::DeleteSnapshot(SNAPSHOT.into()),
        schema_stored(2, 2),
        Command::Forget(Forget {
            servers: Vec::new(),
            regions: vec![1, 2, 4, 6, 7],
            tables: vec![2],
        }),
    ]
}

fn alter_and_move() -> Vec<Command> {
    vec![
        Command::AlterTable(TableSchema {
            id: 1,
            version: 1,
            families: vec![family(1, "f"), family(0, "g")],
            ..schema()
        }),
        Command::SchemaApplied(SchemaVersion {
            table: 1,
            version: 2,
        }),
        Command::Unassign(3),
        closed(3, 3),
        Command::Reassign(3),
        Command::BeginMoves(assignment(5, 2)),
        closed(5, 5),
    ]
}

/// Incarnation 1 leaves, and the table's regions go to incarnation 2.
fn lose_server() -> Vec<Command> {
    vec![
        Command::Drain(DrainRequest {
            server: "s:1".into(),
            undo: false,
        }),
        Command::Leaving(1),
        Command::DeclareDead(1),
        Command::Left(1),
        Command::Fenced(DeadLog {
            incarnation: 1,
            is_uncollected: false,
            segments: vec![Default::default()],
        }),
        Command::ClearDeadServers(()),
        Command::SetSwitch(SwitchRequest {
            switch: 1,
            on: Some(false),
            request_id: 0,
        }),
        assign(3, 2),
        assign(5, 2),
    ]
}

/// The truncated table has only region 10.
fn truncate_and_drop() -> Vec<Command> {
    vec![
        Command::DisableTable(TABLE.into()),
        opening_ended(3, 9, Some(Error::internal("no"))),
        opened(5, 10),
        closed(5, 10),
        Command::TruncateTable(TruncateTable {
            table: TABLE.into(),
            preserve_splits: false,
        }),
        assign(10, 2),
        opened(10, 11),
        Command::DisableTable(TABLE.into()),
        closed(10, 11),
        Command::EnableTable(TABLE.into()),
        assign(10, 2),
        opened(10, 12),
        Command::DisableTable(TABLE.into()),
        closed(10, 12),
        Command::DropTable(TABLE.into()),
        schema_stored(1, 3),
        schema_stored(4, 4),
        Command::DropNamespace(NAMESPACE.into()),
    ]
}

fn schema() -> TableSchema {
    TableSchema {
        name: TABLE.into(),
        families: vec![family(0, "f")],
        ..TableSchema::default()
    }
}

fn family(id: u32, name: &str) -> FamilySchema {
    FamilySchema {
        id,
        name: name.into(),
        ..FamilySchema::default()
    }
}

fn schema_stored(table: u64, version: u64) -> Command {
    Command::SchemaStored(SchemaVersion { table, version })
}

fn assignment(region: u64, incarnation: u64) -> Assignments {
    Assignments {
        regions: vec![Assignment {
            region,
            incarnation,
        }],
    }
}

fn assign(region: u64, incarnation: u64) -> Command {
    Command::Assign(assignment(region, incarnation))
}

fn opened(region: u64, epoch: u64) -> Command {
    opening_ended(region, epoch, None)
}

fn opening_ended(region: u64, epoch: u64, failure: Option<Error>) -> Command {
    Command::Opened(Openings {
        regions: vec![Opening {
            region,
            epoch,
            failure,
        }],
    })
}

fn closed(region: u64, epoch: u64) -> Command {
    Command::Closed(ManifestRef {
        region,
        epoch,
        number: 1,
    })
}
