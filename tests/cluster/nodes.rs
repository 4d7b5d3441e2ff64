//! A three-node NATS cluster on loopback that uses `deploy/nats.conf`, and a test of the
//! permissions that this file gives a worker.

use std::{
    fs::{self, File},
    net::TcpListener,
    process::Command,
    time::Duration,
};

use async_nats::{ConnectOptions, jetstream};

use crate::support::{
    CRASH, Home, Running, block_on,
    nats::{create_certificates, program},
    wait_until,
};

const PASSWORD: &str = "only-for-this-test";

pub struct Cluster {
    nodes: Vec<Running>,
    /// The nodes' client ports, then their cluster ports.
    ports: [[u16; 3]; 2],
    /// A home whose commands connect to the cluster as the NATS user `worker`.
    pub home: Home,
}

/// Picks a free port below the ephemeral range, so that no other process takes it while its node is
/// down.
fn free_port() -> u16 {
    std::iter::repeat_with(|| rand::random_range(20_000..32_000))
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}

impl Cluster {
    pub fn start() -> Self {
        let home = Home::new();
        create_certificates(&home);
        let is_old =
            String::from_utf8_lossy(&Command::new(program()).arg("-v").output().unwrap().stdout)
                .contains("v2.9.");
        let lines = include_str!("../../deploy/nats.conf").split_inclusive('\n');
        home.write(
            "nats.conf",
            String::from_iter(lines.filter(|line| !(is_old && line.contains("sync_interval")))),
        );
        home.write("home/settings.toml", "[nats]\nca = '../ca.pem'\n");

        let mut cluster = Self {
            nodes: Vec::new(),
            ports: [(); 2].map(|()| [(); 3].map(|()| free_port())),
            home,
        };
        cluster.nodes = (0..3).map(|node| cluster.launch(node)).collect();
        let urls = cluster.ports[0].map(|port| format!("tls://worker:{PASSWORD}@127.0.0.1:{port}"));
        cluster.home.environment.push(("ABACI_NATS", urls.join(",")));
        wait_until(|| cluster.home.command(&["tasks"]).output().unwrap().status.success());
        cluster
    }

    fn launch(&self, node: usize) -> Running {
        let address = |kind: usize| format!("\"127.0.0.1:{}\"", self.ports[kind][node]);
        let routes = self.ports[1].map(|port| format!("\"nats://127.0.0.1:{port}\""));
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.home.path(&format!("node{node}.log")))
            .unwrap();
        let mut nats = Command::new(program());
        nats.current_dir(self.home.path("")).args(["-c", "nats.conf"]).stderr(log);
        nats.envs([
            ("NATS_NAME", format!("node{node}")),
            ("NATS_LISTEN", address(0)),
            ("NATS_CLUSTER_LISTEN", address(1)),
            ("NATS_ROUTES", format!("[{}]", routes.join(", "))),
            ("NATS_STORE", format!("store{node}")),
        ]);
        nats.envs([
            ("NATS_CERT", "\"node.pem\""),
            ("NATS_KEY", "\"node.key\""),
            ("NATS_CA", "\"ca.pem\""),
        ]);
        nats.envs([("NATS_OPERATOR_PASSWORD", PASSWORD), ("NATS_WORKER_PASSWORD", PASSWORD)]);
        Running(nats.spawn().unwrap())
    }

    async fn connect(&self, user: &str) -> Option<jetstream::Context> {
        let options = ConnectOptions::with_user_and_password(user.into(), PASSWORD.into())
            .add_root_certificates(self.home.path("ca.pem"));
        let client = options
            .connect(&self.ports[0].map(|port| format!("tls://127.0.0.1:{port}"))[..])
            .await
            .ok()?;
        let mut context = jetstream::new(client);
        context.set_timeout(Duration::from_secs(1));
        Some(context)
    }

    /// Waits until both replicas have caught up, and returns the node that leads the event stream.
    pub fn leader(&self) -> usize {
        let mut leader = None;
        wait_until(|| {
            leader = block_on(async {
                let cluster = self
                    .connect("operator")
                    .await?
                    .get_stream("ABACI")
                    .await
                    .ok()?
                    .cached_info()
                    .cluster
                    .clone()?;
                let is_caught_up = cluster.replicas.iter().filter(|it| it.current).count() == 2;
                cluster.leader.filter(|_| is_caught_up)?.strip_prefix("node")?.parse().ok()
            });
            leader.is_some()
        });
        leader.unwrap()
    }

    /// Kills a node with SIGKILL, and starts it again after `pause`.
    pub fn kill(&mut self, node: usize, pause: Duration) {
        self.nodes[node].kill();
        std::thread::sleep(pause);
        self.nodes[node] = self.launch(node);
    }
}

#[test]
fn a_worker_can_work_over_tls_but_cannot_delete_events() {
    let cluster = Cluster::start();
    let home = &cluster.home;
    home.write("crash.log", CRASH);
    home.json(&["submit", "--log", "crash.log"]);
    let before = home.json(&["audit"]);
    block_on(async {
        let (worker, operator) =
            (cluster.connect("worker").await.unwrap(), cluster.connect("operator").await.unwrap());
        let stream = worker.get_stream("ABACI").await.unwrap();
        let config = stream.cached_info().config.clone();
        assert_eq!(config.num_replicas, 3);
        let shrunk = jetstream::stream::Config { max_age: Duration::from_secs(3600), ..config };
        let refusals = tokio::join!(
            worker.update_stream(&shrunk),
            stream.purge().into_future(),
            stream.delete_message(1),
            worker.delete_stream("ABACI")
        );
        assert!(matches!(refusals, (Err(_), Err(_), Err(_), Err(_))));
        operator.update_stream(&shrunk).await.unwrap();
    });
    let logs =
        [0, 1, 2].map(|node| fs::read_to_string(home.path(&format!("node{node}.log"))).unwrap());
    assert_eq!(logs.concat().matches("Publish Violation").count(), 4, "{logs:#?}");
    assert_eq!(home.json(&["audit"]), before);
    assert!(!home.text(&["events"]).contains(PASSWORD));

    home.write("home/settings.toml", "");
    home.fails(&["tasks"], 1, &["cannot connect to NATS", "[nats] in the settings"]);
}
