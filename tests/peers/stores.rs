//! Starts MinIO and HDFS for a test, each on a free port of loopback and in a directory of its own.
//! Dropping one ends its processes. All calls block.
#![allow(dead_code, reason = "each test binary that includes this file uses a part of it")]
#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "these are real processes")]

use std::fs::{self, File};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

/// The first start also installs the peer.
const START_TIMEOUT: Duration = Duration::from_secs(600);
const BUCKET: &str = "widecol";

pub struct Minio {
    process: Option<Peer>,
    host: &'static str,
    port: u16,
    directory: TempDir,
}

impl Minio {
    /// For a test that starts it where there is no way to a registry.
    pub fn install() {
        assert!(script().args(["install", "minio"]).status().unwrap().success(), "cannot install MinIO");
    }

    /// Returns when the bucket exists.
    pub fn start() -> Self {
        Self::start_on("127.0.0.1")
    }

    /// On an address in a network namespace of the test's own.
    pub fn start_on(host: &'static str) -> Self {
        let mut minio = Self { process: None, host, port: free_port(), directory: tempfile::tempdir().unwrap() };
        minio.launch(&["--request", "PUT"]);
        minio
    }

    /// For `--storage`. Clusters with different prefixes share nothing.
    pub fn url(&self, prefix: &str) -> String {
        format!("s3://{BUCKET}/{prefix}")
    }

    /// What a server needs in its environment. The empty values cancel those that it would inherit.
    pub fn variables(&self) -> Vec<(&'static str, String)> {
        vec![
            ("AWS_ENDPOINT_URL_S3", self.endpoint()),
            ("AWS_ACCESS_KEY_ID", "test".into()),
            ("AWS_SECRET_ACCESS_KEY", "testtest".into()),
            ("AWS_SESSION_TOKEN", String::new()),
            ("AWS_REGION", "us-east-1".into()),
            ("NO_PROXY", self.host.into()),
        ]
    }

    /// Kills it.
    pub fn stop(&mut self) {
        self.process = None;
    }

    /// Starts it again, on the same port and files.
    pub fn restart(&mut self) {
        self.stop();
        self.launch(&["--head"]);
    }

    fn endpoint(&self) -> String {
        format!("http://{}:{}", self.host, self.port)
    }

    /// Waits until a request to the bucket succeeds.
    fn launch(&mut self, request: &[&str]) {
        let mut curl = Command::new("curl");
        curl.args(["--silent", "--fail", "--noproxy", "*", "--max-time", "30", "--user", "test:testtest"]);
        curl.args(["--aws-sigv4", "aws:amz:us-east-1:s3"]).args(request).arg(format!("{}/{BUCKET}", self.endpoint()));
        let peer =
            self.process.insert(Peer::spawn("minio", self.directory.path(), self.port, ("PEER_HOST", self.host)));
        peer.wait_until(|_| curl.output().expect("curl must be installed").status.success());
    }
}

pub struct Hdfs {
    datanodes: Vec<Option<Peer>>,
    namenode: Option<Peer>,
    port: u16,
    settings: String,
    directory: TempDir,
}

impl Hdfs {
    /// Files get three replicas, or one on each DataNode if there are fewer. As in a real cluster, the NameNode takes
    /// ten minutes to notice that a DataNode is dead.
    pub fn start(datanodes: usize) -> Self {
        let settings =
            format!("dfs.replication={} dfs.heartbeat.interval=1 ipc.client.connect.max.retries=0", datanodes.min(3));
        let directory = tempfile::tempdir().unwrap();
        let mut hdfs = Self { datanodes: Vec::new(), namenode: None, port: free_port(), settings, directory };
        hdfs.restart_namenode();
        hdfs.datanodes = (0..datanodes).map(|index| Some(hdfs.spawn("datanode", index))).collect();
        for datanode in hdfs.datanodes.iter_mut().flatten() {
            datanode.wait_until(|log| log.contains("sent block report"));
        }
        hdfs
    }

    /// For `--storage`. Clusters with different paths share nothing.
    pub fn url(&self, path: &str) -> String {
        format!("hdfs://127.0.0.1:{}/{path}", self.port)
    }

    /// What a server needs in its environment: a directory without configuration files, in place of the machine's.
    pub fn variables(&self) -> Vec<(&'static str, String)> {
        vec![("HADOOP_CONF_DIR", self.directory.path().display().to_string())]
    }

    pub fn kill_datanode(&mut self, index: usize) {
        self.datanodes[index].take().expect("the DataNode is running");
    }

    pub fn kill_namenode(&mut self) {
        self.namenode = None;
    }

    /// Returns when it listens. It refuses changes until the DataNodes have reported.
    pub fn restart_namenode(&mut self) {
        self.kill_namenode();
        let namenode = self.namenode.insert(self.spawn("namenode", 0));
        namenode.wait_until(|log| log.contains("NameNode RPC up"));
    }

    fn spawn(&self, role: &str, index: usize) -> Peer {
        Peer::spawn(role, &self.directory.path().join(format!("{role}-{index}")), self.port, ("SITE", &self.settings))
    }
}

struct Peer {
    child: Child,
    log_path: PathBuf,
}

impl Peer {
    fn spawn(role: &str, directory: &Path, port: u16, (variable, value): (&str, &str)) -> Self {
        let mut command = script();
        command.arg(role).arg(directory).env("PEER_PORT", port.to_string()).env(variable, value);
        // These live for a minute, so they gain more from a quick start than from the optimising compiler.
        command.env("JDK_JAVA_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC");
        fs::create_dir_all(directory).unwrap();
        let log_path = directory.join("log");
        let log = File::create(&log_path).unwrap();
        let child = command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
        Self { child, log_path }
    }

    fn wait_until(&mut self, mut is_ready: impl FnMut(&str) -> bool) {
        let began = Instant::now();
        loop {
            let log = String::from_utf8_lossy(&fs::read(&self.log_path).unwrap()).into_owned();
            if is_ready(&log) {
                return;
            }
            let is_running = self.child.try_wait().unwrap().is_none();
            assert!(is_running && began.elapsed() < START_TIMEOUT, "the peer did not start:\n{log}");
            std::thread::sleep(Duration::from_millis(100));
        }
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

fn script() -> Command {
    let mut scripts = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().map(|root| root.join("tests/peers/peer"));
    Command::new(scripts.find(|script| script.exists()).unwrap())
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}
