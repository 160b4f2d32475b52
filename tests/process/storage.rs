//! A node's files on a local disk: who may read them, which mounts are refused, and a manifest with
//! a damaged byte.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::testkit::support::{Server, create_table, keys};

/// Returns the files below `directory` that a user other than their owner can reach and read.
fn exposed_files(directory: &Path) -> Vec<PathBuf> {
    let mut exposed = Vec::new();
    for entry in fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        if fs::metadata(&path).unwrap().permissions().mode() & 0o077 == 0 {
            continue;
        }
        if path.is_dir() {
            exposed.extend(exposed_files(&path));
        } else {
            exposed.push(path);
        }
    }
    exposed
}

fn expose_everything(directory: &Path) {
    for entry in fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        fs::set_permissions(&path, Permissions::from_mode(0o755)).unwrap();
        if path.is_dir() {
            expose_everything(&path);
        }
    }
}

#[tokio::test]
async fn other_users_cannot_read_a_nodes_files() {
    let mut server = Server::new(&[]);
    server.launcher = ["sh", "-c", r#"umask 0 && exec "$@""#, "sh"]
        .map(String::from)
        .into();
    server.restart();
    let client = server.client().await;
    let table = create_table(&client, "secret").await;
    table.put("secret").set("f", "q", "secret").await.unwrap();
    client.admin().flush("secret").await.unwrap();
    table
        .put("secret")
        .set("f", "q", "another secret")
        .await
        .unwrap();
    server.kill();
    assert_eq!(exposed_files(&server.data()), [""; 0].map(PathBuf::from));
    for (path, _) in server.files("") {
        assert_eq!(
            fs::metadata(&path).unwrap().permissions().mode() & 0o777,
            0o600,
            "{}",
            path.display()
        );
    }

    // The first release, or a careless copy, leaves every file readable.
    expose_everything(&server.data());
    server.restart();
    server.kill();
    for path in exposed_files(&server.data()) {
        let content = fs::read(&path).unwrap();
        assert!(
            !content.windows(6).any(|window| window == b"secret"),
            "{} is exposed",
            path.display()
        );
        assert!(
            !path.starts_with(server.data().join("storage/data")),
            "{} is exposed",
            path.display()
        );
    }
}

#[tokio::test]
async fn one_damaged_byte_in_every_manifest_loses_nothing_and_brings_nothing_back() {
    let mut server = Server::start(&[]);
    let client = server.client().await;
    let table = create_table(&client, "t").await;

    // The range delete would start a compaction, and the kill could then leave two of its manifests.
    let alter = client.admin().alter_table("t");
    alter
        .set_attribute("COMPACTION_ENABLED", "false")
        .await
        .unwrap();
    for row in ["deleted", "flushed"] {
        table.put(row).set("f", "q", "v").await.unwrap();
    }
    client.admin().flush("t").await.unwrap();
    table.delete_range("d".."e").await.unwrap();
    client.admin().flush("t").await.unwrap();
    client.admin().create_snapshot("s", "t").await.unwrap();
    table.put("logged").set("f", "q", "v").await.unwrap();
    server.kill();

    let manifests = server.files("storage/manifest");
    assert_eq!(
        manifests.len(),
        2,
        "the region and the snapshot have one each"
    );
    for (path, _) in manifests {
        let mut bytes = fs::read(&path).unwrap();
        let middle = bytes.len() / 2;
        bytes[middle] = !bytes[middle];
        fs::write(&path, bytes).unwrap();
    }

    server.restart();
    assert_eq!(keys(&table).await.unwrap(), ["flushed", "logged"]);
    client.admin().clone_snapshot("s", "clone").await.unwrap();
    assert_eq!(keys(&client.table("clone")).await.unwrap(), ["flushed"]);
    assert!(
        server
            .log()
            .contains("was corrected from the file's checksum"),
        "{}",
        server.log()
    );
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs bindfs, unshare and the right to mount"]
fn a_server_refuses_storage_on_a_network_mount() {
    let mount_point = tempfile::tempdir().unwrap();
    let source = tempfile::tempdir().unwrap();
    let mut server = Server::new(&[
        "--storage",
        mount_point.path().join("storage").to_str().unwrap(),
    ]);

    // To the kernel, this mount is the same as one of sshfs. It ends with the namespaces.
    let mount = format!(
        r#"bindfs -o subtype=sshfs {} {} && exec "$@""#,
        source.path().display(),
        mount_point.path().display()
    );
    let launcher = [
        "unshare",
        "--map-root-user",
        "--mount",
        "--pid",
        "--kill-child",
        "sh",
        "-c",
        &mount,
        "sh",
    ];
    server.launcher = launcher.map(String::from).into();

    let log = server.try_restart().unwrap_err();
    assert!(
        log.contains("is on a network mount (fuse.sshfs), where acknowledged writes can be lost"),
        "{log}"
    );
    assert_eq!(fs::read_dir(source.path()).unwrap().count(), 0);
}
