//! The replicated WAL, in real processes on MinIO.

use std::time::Duration;

use tokio::time::timeout;
use widecol_proto::internal::GivenUpLog;
use widecol_storage::names::Incarnation;
use widecol_storage::record;
use widecol_wal::given_up_name;

use super::harness::{Cluster, SPLIT_KEYS, STORAGE_DIRECTORY, start_together};
use super::load::Load;
use super::peers::Minio;
use super::store::Store;
use crate::testkit::support::{Server, eventually, keys, run_with_input, widecol};

const REPLICATED: &str = "--wal=replicated";

/// Starts three RegionServers with replicated WALs, after `pure_masters` nodes that are only
/// masters. Without such nodes, the RegionServers are the masters.
async fn start(pure_masters: usize) -> Cluster {
    let masters = (0..pure_masters).map(|_| Server::new(&["--role=master"]));
    let servers = (0..3).map(|_| Server::new(&[REPLICATED]));
    let nodes = masters.chain(servers).collect();
    let master_count = if pure_masters == 0 { 3 } else { pure_masters };
    let cluster = Cluster::start_on(Store::S3(Minio::start()), nodes, master_count).await;
    wait_for_replicas(&cluster.nodes[pure_masters..], 3).await;
    cluster
}

async fn wait_for_replicas(nodes: &[Server], count: u64) {
    eventually(&format!("every WAL has {count} replicas"), async || {
        nodes
            .iter()
            .all(|node| node.metric("wal_replicas") == count)
    })
    .await;
}

fn minio(cluster: &Cluster) -> &Minio {
    let Store::S3(minio) = &cluster.store else {
        unreachable!()
    };
    minio
}

/// Runs a command, and returns whether it succeeded and what it printed.
fn run(arguments: &[&str]) -> (bool, String) {
    let output = run_with_input(widecol().args(arguments), b"");
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.success(), text)
}

fn rebuild(cluster: &mut Cluster) {
    cluster.nodes[0].spawn("rebuild");
    cluster.nodes[0].wait_until_ready().unwrap();
    start_together(&mut cluster.nodes[1..]);
}

#[test]
fn a_replicated_wal_is_refused_on_a_local_disk() {
    let log = Server::new(&[REPLICATED]).try_restart().unwrap_err();
    assert!(
        log.contains("--wal replicated needs object storage"),
        "{log}"
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs MinIO"]
async fn each_node_in_turn_loses_its_disk_and_no_write_is_lost() {
    let mut cluster = start(0).await;
    let load = Load::start(cluster.create("t", &SPLIT_KEYS).await).await;
    for victim in 0..3 {
        cluster.nodes[victim].kill();
        cluster.nodes[victim].wipe();
        load.wait_for_progress().await;
        cluster.nodes[victim].restart();
        wait_for_replicas(&cluster.nodes, 3).await;
    }
    load.finish("kill -9, and the disk deleted").await;

    // The replicas are deleted once they are in the storage, and the seals are empty.
    eventually("no node keeps a copy", async || {
        let mut files = cluster
            .nodes
            .iter()
            .flat_map(|node| node.files("wal-replicas"));
        files.all(|(_, size_bytes)| size_bytes == 0)
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs MinIO"]
async fn writes_and_reads_go_on_while_the_storage_hangs_and_the_tools_show_the_lag() {
    let cluster = start(0).await;
    let load = Load::start(cluster.create("t", &SPLIT_KEYS).await).await;
    let doctor = ["doctor", "--connect", &cluster.nodes[0].address];
    let (is_healthy, text) = run(&doctor);
    assert!(
        is_healthy && text.contains("has at least 3 replicas"),
        "{text}"
    );

    // A region with nothing to flush is the first that could close without the storage.
    let idle = cluster.create("idle", &[]).await;
    minio(&cluster).process().freeze();
    let region = cluster.regions("idle").await.remove(0);
    let elsewhere = cluster
        .nodes
        .iter()
        .find(|node| Some(&*node.address) != region.server());
    let moving = cluster
        .admin
        .move_region(region.id())
        .to(&elsewhere.unwrap().address);
    let moving = tokio::spawn(moving.into_future());
    eventually("a node reports that its uploads lag", async || {
        load.wait_for_progress().await;
        let (_, state) = cluster.nodes[0].http_get("/-/ui/data/cluster");
        state.contains("writes are only on the replicas")
    })
    .await;
    assert!(cluster.nodes[0].metric("wal_unstored_bytes") > 0);
    assert_eq!(keys(&idle).await.unwrap().len(), 0);
    assert!(
        !moving.is_finished(),
        "a region has moved without the storage"
    );

    // The oldest copy belongs to a closed segment, so it does not change while it is read.
    let (copy, _) = cluster.nodes[0].files("wal-replicas").remove(0);
    let (_, text) = run(&["inspect", copy.to_str().unwrap()]);
    assert!(
        text.contains("replica set with a write quorum of 2"),
        "{text}"
    );

    // The outage must outlast the time after which the master replaces a single stuck server.
    tokio::time::sleep(Duration::from_secs(10)).await;
    minio(&cluster).process().thaw();
    moving.await.unwrap().unwrap();
    load.finish("MinIO frozen").await;
    for node in &cluster.nodes {
        let log = node.log();
        assert!(!log.contains("declaring the server"), "{log}");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs MinIO"]
async fn a_rolling_restart_switches_to_the_storage_wal_and_back() {
    let mut cluster = start(0).await;
    let load = Load::start(cluster.create("t", &SPLIT_KEYS).await).await;
    for is_replicated in [false, true] {
        for node in &mut cluster.nodes {
            node.stop();
            node.flags.retain(|flag| flag != REPLICATED);
            node.flags
                .extend(is_replicated.then(|| REPLICATED.to_owned()));
            node.restart();
            load.wait_for_progress().await;
        }
        if !is_replicated {
            eventually("a node on slow storage gives its hint", async || {
                cluster.nodes[0]
                    .log()
                    .contains("--wal replicated makes writes")
            })
            .await;
        }
    }
    wait_for_replicas(&cluster.nodes, 3).await;
    load.finish("two rolling restarts").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs MinIO"]
async fn a_rebuild_needs_the_replicas_after_a_crash_and_only_the_bucket_after_a_clean_stop() {
    let mut cluster = start(0).await;
    let load = Load::start(cluster.create("t", &SPLIT_KEYS).await).await;
    let written = load.finish("no fault").await;

    cluster.kill_all();
    for node in &cluster.nodes {
        node.delete_raft_log();
    }
    rebuild(&mut cluster);
    written.assert_all_of(&cluster.client.table("t")).await;

    wait_for_replicas(&cluster.nodes, 3).await;
    for node in &mut cluster.nodes {
        node.stop();
    }
    for node in &cluster.nodes {
        node.wipe();
    }
    rebuild(&mut cluster);
    written.assert_all_of(&cluster.client.table("t")).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs MinIO"]
async fn after_a_rebuild_a_region_waits_only_for_the_wal_of_its_own_server() {
    let mut cluster = start(1).await;
    let load = Load::start(cluster.create("t", &SPLIT_KEYS).await).await;
    let written = load.finish("no fault").await;

    // The regions of a disabled table need no WAL, unlike those of the other table.
    cluster.admin.disable_table("t").await.unwrap();
    let waiting = cluster.create("waiting", &[]).await;
    minio(&cluster).process().freeze();
    cluster.kill_all();
    minio(&cluster).process().thaw();

    // One replica is too few for a quorum.
    cluster.nodes[0].delete_raft_log();
    cluster.nodes[0].spawn("rebuild");
    cluster.nodes[0].wait_until_ready().unwrap();
    cluster.nodes[1].restart();
    let enabling = timeout(Duration::from_secs(60), cluster.admin.enable_table("t"));
    enabling.await.expect("the regions wait").unwrap();
    written.assert_all_of(&cluster.client.table("t")).await;
    let impatient = waiting.with_timeout(Duration::from_secs(5));
    impatient.scan(..).await.unwrap_err();

    start_together(&mut cluster.nodes[2..]);
    assert_eq!(keys(&waiting).await.unwrap().len(), 0);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs MinIO"]
async fn without_a_quorum_of_replicas_regions_wait_until_the_operator_names_the_lost_nodes() {
    let mut cluster = start(1).await;
    let load = Load::start(cluster.create("t", &SPLIT_KEYS).await).await;
    let written = load.finish("no fault").await;
    eventually("every WAL is uploaded", async || {
        let mut servers = cluster.nodes[1..].iter();
        servers.all(|node| node.metric("wal_unstored_bytes") == 0)
    })
    .await;

    // The frozen storage keeps the owners from choosing smaller sets between the two kills.
    minio(&cluster).process().freeze();
    for victim in [1, 2] {
        cluster.nodes[victim].kill();
    }
    minio(&cluster).process().thaw();

    let master = cluster.address(0);
    let repair = ["doctor", "--connect", &master, "--repair", "--yes"];
    eventually("both WALs wait for their replicas", async || {
        let (_, state) = cluster.nodes[0].http_get("/-/ui/data/cluster");
        state.matches("it needs 2 of the 3 nodes").count() == 2
    })
    .await;
    let (_, text) = run(&repair);
    assert!(text.contains("may be missing from the storage"), "{text}");
    assert!(!text.contains("repaired"), "{text}");

    // A node that was given up does not excuse another that is missing.
    let storage = cluster.store.open(STORAGE_DIRECTORY);
    let lost_nodes = vec![cluster.address(1)];
    let given_up = GivenUpLog { lost_nodes };
    for after_prefix in text.split("cannot recover wal/").skip(1) {
        let mut words = after_prefix.split(|character: char| !character.is_ascii_digit());
        let name = given_up_name(Incarnation(words.next().unwrap().parse().unwrap()));
        let content = record::encode(&name, &given_up);
        storage.put(&name, content).await.unwrap();
    }
    assert_eq!(storage.list("damaged").await.unwrap().len(), 2, "{text}");
    let table = cluster.client.table("t");
    let impatient = table.with_timeout(Duration::from_secs(8));
    impatient.scan(..).await.unwrap_err();

    // All writes were in the storage before the kills, so the repair loses nothing here.
    let lost_nodes = [cluster.address(1), cluster.address(2)].join(",");
    let (_, text) = run(&[&repair[..], &["--lost-nodes", &lost_nodes]].concat());
    assert_eq!(text.matches("will be recovered").count(), 2, "{text}");
    written.assert_all_of(&table).await;
}
