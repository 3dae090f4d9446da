# Part of with-cassandra: configures, starts and stops nodes. Node N lives in $run/N.

start_seconds=240

# Sets run and net. Making the directory is what claims the block of addresses.
claim_addresses() {
    local tmp=${TMPDIR:-/tmp} block
    if [[ -n $net ]]; then
        run=$(mktemp -d "${tmp%/}/with-cassandra.XXXXXX")
        return
    fi
    for block in $(seq $$ $(($$ + 99))); do
        net=127.$((block / 256 % 254 + 1)).$((block % 256))
        run=${tmp%/}/with-cassandra.$net
        mkdir -m 700 "$run" 2>/dev/null && return
    done
    die "cannot make a directory in $tmp"
}

# The reaper cleans up when descriptor 9 closes, which it does however this script ends, SIGKILL included.
start_reaper() {
    mkfifo "$run/lifeline"
    # Job control gives it a process group of its own, out of reach of signals to ours.
    set -m
    (
        trap '' INT TERM HUP
        read -r <"$run/lifeline" || true
        for node in $(seq "$nodes"); do kill_node "$node"; done
        rm -rf "$run"
    ) </dev/null >/dev/null 2>&1 &
    reaper=$!
    set +m
    exec 9>"$run/lifeline"
    trap '{ exec 9>&-; wait "$reaper"; } 2>/dev/null' EXIT
    trap 'exit 129' HUP
    trap 'exit 130' INT
    trap 'exit 141' PIPE
    trap 'exit 143' TERM
}

default_settings() {
    cat <<END
cluster_name: ${run##*/}
partitioner: org.apache.cassandra.dht.Murmur3Partitioner
endpoint_snitch: SimpleSnitch
seed_provider: [{class_name: org.apache.cassandra.locator.SimpleSeedProvider, parameters: [{seeds: "$net.1:7000"}]}]
listen_address: $net.$1
rpc_address: $net.$1
num_tokens: $tokens
auto_bootstrap: false
auto_snapshot: false
materialized_views_enabled: true
prepared_statements_cache_size: 64MiB
END
    # The ring has 2^64 tokens, which overflows the shell's integers; half of it does not.
    local half=9223372036854775807
    ((tokens > 1)) || echo "initial_token: '$((half / nodes * (2 * $1 - nodes)))'"
    if [[ $durable ]]; then
        echo 'commitlog_sync: batch'
    else
        printf '%s\n' 'commitlog_sync: periodic' 'commitlog_sync_period: 10000ms'
    fi
}

configure_node() {
    mkdir "$run/$1"
    # Of two lines with one key, the later wins.
    { default_settings "$1" && printf %s "$settings"; } |
        awk -F: '{ line[$1] = $0 } END { for (key in line) print line[key] }' >"$run/$1/cassandra.yaml"
}

launch_node() {
    local home=$run/$1 unflushed=true flushed=false
    # Not flushing the system tables makes DDL much quicker, but a killed node needs them.
    [[ $mode != control ]] || unflushed=false flushed=true
    : >"$home/log"
    "$java_home/bin/java" "@$here/cassandra/jvm.options" "-Xms$heap" "-Xmx$heap" \
        -Dcassandra.unsafesystem=$unflushed -Dcassandra.test.flush_local_schema_changes=$flushed \
        -Dcassandra.config="file://$home/cassandra.yaml" -Dcassandra.storagedir="$home" \
        -Dlogback.configurationFile="$here/cassandra/logback.xml" \
        -Djava.io.tmpdir="$home" -XX:ErrorFile="$home/crash.log" \
        -javaagent:"$(echo "$lib"/jamm-*.jar)" -cp "$lib/*" \
        org.apache.cassandra.service.CassandraDaemon </dev/null >>"$home/log" 2>&1 9>&- &
    echo $! >"$home/pid"
    # Or the shell would announce its death.
    disown
}

# A node that has died but is not yet reaped holds no ports, and counts as gone.
is_running() {
    [[ -e $run/$1/pid && $(ps -o stat= -p "$(<"$run/$1/pid")") =~ ^\ *([^Z\ ]|Z.*l) ]]
}

fail_node() {
    { grep -v '^INFO\|^[[:space:]]*at ' "$run/$1/log" || true; } | tail -n 15 | cut -c 1-400 >&2
    die "node $1 ($net.$1) $2"
}

# await_node NODE TEST...
await_node() {
    local node=$1 deadline=$((SECONDS + start_seconds))
    shift
    until "$@"; do
        is_running "$node" || fail_node "$node" "stopped while starting"
        ((SECONDS < deadline)) || fail_node "$node" "was not ready after $start_seconds s"
        sleep 0.2
    done
}

# The server announces the port just before it binds it, and this once it has.
is_listening() { grep -aq 'Startup complete' "$run/$1/log"; }

sees_peer() { [[ $(grep -aF "/$net.$2:7000 is now " "$run/$1/log" | tail -n 1) == *UP ]]; }

# Waits until every node that can answer serves clients and sees the others.
await_cluster() {
    local node peer awake=''
    for node in $(seq "$nodes"); do
        [[ ! -e $run/$node/pid || -e $run/$node/frozen ]] || awake+=" $node"
    done
    for node in $awake; do await_node "$node" is_listening "$node"; done
    for node in $awake; do
        for peer in $awake; do
            ((node == peer)) || await_node "$node" sees_peer "$node" "$peer"
        done
    done
}

start_cluster() {
    local node
    claim_addresses
    start_reaper
    say "starting Apache Cassandra $release on $net.1:9042 (nodes: $nodes)"
    for node in $(seq "$nodes"); do
        configure_node "$node"
        launch_node "$node"
        # The others need the seed.
        ((node > 1)) || await_cluster
    done
    await_cluster
}

kill_node() {
    while is_running "$1"; do
        kill -KILL "$(<"$run/$1/pid")" 2>/dev/null || true
        sleep 0.05
    done
    rm -f "$run/$1/pid" "$run/$1/frozen"
}

restart_node() {
    kill_node "$1"
    cat "$run/$1/log" >>"$run/$1/earlier.log"
    launch_node "$1"
    await_cluster
}

freeze_node() {
    is_running "$1" || die "node $1 is not running"
    kill -STOP "$(<"$run/$1/pid")"
    touch "$run/$1/frozen"
}

thaw_node() {
    [[ -e $run/$1/frozen ]] || die "node $1 is not frozen"
    kill -CONT "$(<"$run/$1/pid")"
    rm "$run/$1/frozen"
    await_cluster
}
