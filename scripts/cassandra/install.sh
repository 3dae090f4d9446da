# Part of with-cassandra: finds or installs a JDK, Maven and the server's jars.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/with-cassandra

# install_tool DIRECTORY CONDA_PACKAGE DEBIAN_PACKAGE BREW_PACKAGE
# Installs into the cache if it can, into the system only as root, and else names the command.
install_tool() {
    local conda=(micromamba create -q -y -p "$cache/$1" -c conda-forge "$2")
    if command -v micromamba >/dev/null; then
        say "installing $2 into $cache/$1"
        "${conda[@]}" >&2 </dev/null
    elif command -v apt-get >/dev/null && ((EUID == 0)); then
        say "installing $3"
        { apt-get update -qq && apt-get install -qq -y "$3"; } >&2 </dev/null ||
            die "could not install $3. With micromamba, run: ${conda[*]}"
    elif command -v brew >/dev/null; then
        die "$4 is missing. Run: brew install $4"
    elif apt-cache show "$3" >/dev/null 2>&1; then
        die "$3 is missing. Run: sudo apt-get install $3"
    else
        die "$2 is missing. With micromamba, run: ${conda[*]}"
    fi
}

# Sets java_home to an installed JDK that this server supports, which the first `java` may not be.
pick_java() {
    local jdk on_path
    on_path=$(readlink -f "$(command -v java)" 2>/dev/null) || true
    for jdk in $jdks; do
        for java_home in "${JAVA_HOME-}" "${on_path%/bin/java}" /usr/lib/jvm/* "$cache"/jdk*/lib/jvm \
            {/Library/Java/JavaVirtualMachines/*,{/opt/homebrew,/usr/local}/opt/openjdk*/libexec/*}/Contents/Home; do
            [[ $("$java_home/bin/java" -fullversion 2>&1) == *"version \"$jdk"[.+-]* ]] && return
        done
    done
    return 1
}

find_java() {
    local jdk=${jdks%% *}
    pick_java && return
    install_tool "jdk$jdk" "openjdk=$jdk" "openjdk-$jdk-jre-headless" "openjdk@$jdk"
    pick_java || die "Cassandra $version needs JDK $jdk; set JAVA_HOME to one"
}

# Sets lib to the directory of the server's jars.
fetch_cassandra() {
    lib=$cache/$release/lib
    [[ -d $lib ]] && return
    local PATH=$PATH:$cache/maven/bin partial
    command -v mvn >/dev/null || install_tool maven maven maven maven
    say "fetching Apache Cassandra $release into $lib, once"
    mkdir -p "$cache/$release"
    partial=$(mktemp -d "$cache/$release/partial.XXXXXX")
    # Maven runs on the usual Java if there is one: that one trusts the certificates of a local proxy.
    PATH=$PATH:$java_home/bin mvn -B -q -f "$here/cassandra/pom.xml" -Dcassandra.release="$release" \
        dependency:copy-dependencies -DincludeScope=runtime -DoutputDirectory="$partial/lib" \
        -DmarkersDirectory="$partial" >&2 </dev/null || { rm -rf "$partial" && die "Maven could not fetch Cassandra $release"; }
    # The jars appear all at once. Another run may have been quicker.
    mv "$partial/lib" "$cache/$release/" 2>/dev/null || [[ -d $lib ]]
    rm -rf "$partial"
}
