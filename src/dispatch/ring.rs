//! Finds the nodes of a call's partition.

use std::sync::{Arc, Weak};

use foldhash::HashMap;
use scylla::client::session::Session;
use scylla::cluster::{ClusterState, Node};
use scylla::routing::Token;

use super::Ask;
use super::load::{Load, Place};
use super::pulse::Pulse;
use super::statement::Known;
use crate::plan::{Cluster, NodeId, Placement};

pub(super) fn node_id(node: &Node) -> NodeId {
    let (high, low) = node.host_id.as_u64_pair();
    high ^ low
}

pub(crate) fn cluster_of(state: &ClusterState, across_partitions: Option<bool>) -> Cluster {
    Cluster {
        is_sharded: state
            .get_nodes_info()
            .iter()
            .any(|node| node.sharder().is_some()),
        across_partitions,
    }
}

/// The cluster as the driver last described it.
#[derive(Debug)]
pub(super) struct Ring {
    pub(super) state: Arc<ClusterState>,
    /// Counts the states seen.
    pub(super) generation: u64,
    session: Weak<Session>,
    pub(super) cluster: Cluster,
    loads: HashMap<NodeId, Arc<Load>>,
    places: HashMap<Placement, Arc<Place>>,
    /// The token that ends each range, and the place of each range by keyspace.
    range_ends: Vec<i64>,
    ranges: HashMap<(u64, usize), Arc<Place>>,
}

impl Ring {
    pub(super) fn new(session: &Arc<Session>, across_partitions: Option<bool>) -> Self {
        let state = session.get_cluster_state();
        let mut ring = Self {
            session: Arc::downgrade(session),
            cluster: cluster_of(&state, across_partitions),
            state,
            generation: 0,
            loads: HashMap::default(),
            places: HashMap::default(),
            range_ends: Vec::new(),
            ranges: HashMap::default(),
        };
        ring.survey();
        ring
    }

    pub(super) fn update(&mut self, state: Arc<ClusterState>) {
        if !Arc::ptr_eq(&state, &self.state) {
            self.state = state;
            self.survey();
        }
    }

    fn survey(&mut self) {
        self.generation += 1;
        // The driver knows a node's shards only while it is connected.
        self.cluster.is_sharded |= cluster_of(&self.state, None).is_sharded;
        let nodes = self.state.get_nodes_info();
        if nodes.len() != self.loads.len()
            || nodes
                .iter()
                .any(|node| !self.loads.contains_key(&node_id(node)))
        {
            let load = |node: &Arc<Node>| {
                let id = node_id(node);
                let load = self.loads.remove(&id).unwrap_or_else(|| {
                    let shards = node.sharder().map_or(1, |sharder| sharder.nr_shards.get());
                    let pulse = Pulse::new(node.host_id, self.session.clone());
                    Arc::new(Load::new(id, shards.into(), pulse))
                });
                (id, load)
            };
            self.loads = nodes.iter().map(load).collect();
            self.places.clear();
        }
        self.ranges.clear();
        self.range_ends = self
            .state
            .replica_locator()
            .ring()
            .iter()
            .map(|(end, _)| end.value())
            .collect();
    }

    pub(super) fn place(&mut self, ask: &Ask) -> &Arc<Place> {
        let Some((statement, token)) = ask.prepared().zip(ask.token) else {
            return intern(&mut self.places, &self.loads, self.cluster.place_anywhere());
        };
        let known = &statement.known;
        // Shards and tablets divide the ranges further.
        if self.cluster.is_sharded {
            return intern(
                &mut self.places,
                &self.loads,
                placement(&self.state, self.cluster, known, token),
            );
        }
        let range = self.range_ends.partition_point(|&end| end < token);
        self.ranges
            .entry((known.keyspace_id, range))
            .or_insert_with(|| {
                Arc::clone(intern(
                    &mut self.places,
                    &self.loads,
                    placement(&self.state, self.cluster, known, token),
                ))
            })
    }
}

fn placement(state: &ClusterState, cluster: Cluster, known: &Known, token: i64) -> Placement {
    let replicas = known.table.as_ref().and_then(|table| {
        let strategy = &state.get_keyspace(table.ks_name())?.strategy;
        Some(
            state
                .replica_locator()
                .replicas_for_token(Token::new(token), strategy, None, table),
        )
    });
    cluster.place(
        replicas
            .into_iter()
            .flatten()
            .map(|(node, shard)| (node_id(node), shard)),
    )
}

fn intern<'a>(
    places: &'a mut HashMap<Placement, Arc<Place>>,
    loads: &HashMap<NodeId, Arc<Load>>,
    placement: Placement,
) -> &'a Arc<Place> {
    places.entry(placement).or_insert_with_key(|placement| {
        let replicas: Vec<_> = placement
            .replicas
            .iter()
            .filter_map(|(node, _)| loads.get(node).cloned())
            .collect();
        let is_exact = !replicas.is_empty();
        let nodes = if is_exact {
            replicas
        } else {
            loads.values().cloned().collect()
        };
        Arc::new(Place {
            reach: placement.reach,
            is_exact,
            nodes,
        })
    })
}
