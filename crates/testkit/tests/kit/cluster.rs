use std::net::TcpStream;
use std::time::Duration;

use testkit::Cluster;

use crate::{INSERT, TABLE, eventually, is_stored};

#[tokio::test]
#[ignore = "slow: starts three nodes and restarts one"]
async fn nodes_are_tapped_frozen_killed_and_restarted_with_their_data() {
    let settings = Cluster::nodes(3).tokens(16).durable();
    let cluster = settings.set("concurrent_reads", 5).start().await;
    assert!(cluster.log(2).contains("concurrent_reads=5;"));
    let keyspace = cluster.keyspace(1, &[TABLE]).await;
    let tap = keyspace.tap().await;
    let session = tap.session().await;
    let insert = session.prepare(INSERT).await.unwrap();

    let mut key_on = [None; 3];
    for key in 0..100 {
        session.execute_unpaged(&insert, (key, "v")).await.unwrap();
        let state = session.get_cluster_state();
        let replicas = state.get_endpoints(keyspace.name(), "t", &(key,)).unwrap();
        let node = cluster.server().index_of(&replicas[0].0);
        assert_eq!(tap.take_requests()[0].node, node);
        key_on[node] = Some(key);
    }
    let key = key_on[1].unwrap();
    let write = || session.execute_unpaged(&insert, (key, "v"));

    cluster.freeze(1).await;
    let frozen = tokio::time::timeout(Duration::from_millis(300), write()).await;
    assert!(frozen.is_err());
    cluster.thaw(1).await;
    write().await.unwrap();

    cluster.kill(1).await;
    assert!(write().await.is_err());
    cluster.restart(1).await;
    let back = async || write().await.is_ok() && tap.take().last().unwrap().node == 1;
    eventually("the tapped session is back on the node", back).await;
    for key in 0..100 {
        assert!(is_stored(&session, key).await);
    }

    let addresses = cluster.server().addresses().to_vec();
    drop(cluster);
    for address in addresses {
        assert!(TcpStream::connect(address).is_err());
    }
}
