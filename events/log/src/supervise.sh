# Keeps the nats-server "$1" running in the current directory until no command holds users.lock.
# Standard input is server.lock, already locked; it stays so while this script or its server lives.
exec 8<&0 9>>users.lock </dev/null
while :; do
	"$1" --config server.conf 9>&- &
	server=$!
	while kill -0 "$server" 2>/dev/null; do
		if flock --exclusive --wait 1 9; then
			kill "$server"
			wait "$server"
			exit 0
		fi
	done
done
