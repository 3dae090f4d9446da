use std::io::{BufRead, BufReader};
use std::net::TcpStream;
use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::eventually;

fn script(arguments: &[&str]) -> Command {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/with-cassandra");
    let mut command = Command::new(path);
    command.args(arguments).env_remove("CASSANDRA_URI");
    command
}

#[test]
fn a_given_cluster_is_used_and_the_status_passed_on() {
    let mut script = script(&["--nodes", "3", "sh", "-c", "echo $CASSANDRA_URI; exit 7"]);
    let output = script.env("CASSANDRA_URI", "given").output().unwrap();
    assert_eq!(output.stdout, b"given\n");
    assert_eq!((output.status.code(), output.stderr), (Some(7), vec![]));
}

#[test]
fn bad_arguments_are_refused_before_anything_starts() {
    for (arguments, message) in [
        (&["--nodes", "0", "true"][..], "--nodes needs a number"),
        (&["--nodes"], "--nodes needs a value"),
        (&["--version=3.11", "true"], "needs 5.0 or 4.1"),
        (&["--set", "nonsense", "true"], "--set needs"),
        (&["--wat", "true"], "unknown option --wat"),
        (&["--keep", "true"], "takes no command"),
        (&["no-such-program"], "command not found"),
        (&[], "Usage:"),
    ] {
        let output = script(arguments).output().unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && said.contains(message), "{said}");
    }
}

#[tokio::test]
#[ignore = "slow: starts a node for each signal"]
async fn no_node_outlives_the_script() {
    for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGKILL] {
        let mut script = script(&["--heap=512m", "sh", "-c", "echo $CASSANDRA_URI; exec cat"]);
        let piped = script.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = piped.spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let uri = lines.next().unwrap().unwrap();
        TcpStream::connect(&uri).unwrap();

        let _keeps_cat_running = child.stdin.take();
        kill(Pid::from_raw(child.id() as i32), signal).unwrap();
        assert!(!child.wait().unwrap().success());
        eventually("the node stops", async || TcpStream::connect(&uri).is_err()).await;
    }
}
