# Keeps the nats-server "$1" running in the current directory until no command holds users.lock.
# Standard input is server.lock, which stays locked while this script or its server runs.
exec 8<&0 9>>users.lock </dev/null

is_unused() {
	flock --exclusive --wait 1 9
}

# The server writes files as it starts. 256 KiB is the least that space.rs ever leaves free.
has_room() {
	[ "$(stat --file-system --format=%b .)" = 0 ] ||
		[ $(($(stat --file-system --format='%a * %S' .))) -ge 262144 ]
}

# A server that hangs ignores SIGTERM, so it is killed after 4 s. That loses nothing.
stop() {
	kill "$server"
	tries=200
	while kill -0 "$server" 2>/dev/null; do
		tries=$((tries - 1))
		[ $tries != 0 ] || kill -KILL "$server"
		sleep 0.02
	done
	exit 0
}

# Delete the job queues, which may be ahead of the log after a power cut. They are recreated.
rm -rf store/jetstream/*/streams/ABACI/obs/*

while :; do
	until has_room; do
		! is_unused || exit 0
	done
	"$1" --config server.conf 9>&- &
	server=$!
	while kill -0 "$server" 2>/dev/null; do
		! is_unused || stop
	done
done
