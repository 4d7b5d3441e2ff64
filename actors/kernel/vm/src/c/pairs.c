#include <sys/epoll.h>
#include <sys/eventfd.h>

/* Makes a loopback socket of this type, and a second one that is connected to it. */
static void make_inet_pair(int type, int *pair)
{
	struct sockaddr_in address = { AF_INET, 0, { htonl(INADDR_LOOPBACK) } };
	socklen_t size = sizeof(address);

	pair[0] = socket(AF_INET, type, 0);
	pair[1] = socket(AF_INET, type, 0);
	bind(pair[0], (void *)&address, size);
	listen(pair[0], 4);
	getsockname(pair[0], (void *)&address, &size);
	connect(pair[1], (void *)&address, size);
}

/*
 * Stores at a[2] two related descriptors of the kind a[0]: a file twice, the ends of a pipe, a pair
 * of Unix, UDP or TCP sockets, a listening socket and its client, or an epoll instance and the
 * eventfd that it watches. If a[1] is set, the first has something to read.
 */
static long open_pair(const uint64_t *a)
{
	static const uint64_t data[512] = { 1 };
	int pair[2] = { -1, -1 }, listener;

	if (!is_data(a[2], sizeof(pair)))
		return refuse();
	switch (a[0] % 8) {
	case 0:
		pair[0] = open("./pair", O_RDWR | O_CREAT | O_TRUNC, 0777);
		pair[1] = open("./pair", O_RDWR);
		break;
	case 1:
		if (pipe(pair))
			return -1;
		break;
	case 2:
	case 3:
		socketpair(AF_UNIX, a[0] % 8 == 2 ? SOCK_STREAM : SOCK_DGRAM, 0, pair);
		break;
	case 4:
		make_inet_pair(SOCK_DGRAM, pair);
		break;
	case 5:
		make_inet_pair(SOCK_STREAM, pair);
		pair[0] = accept(listener = pair[0], NULL, NULL);
		close(listener);
		break;
	case 6:
		make_inet_pair(SOCK_STREAM, pair);
		break;
	default:
		pair[0] = epoll_create1(0);
		pair[1] = eventfd(0, 0);
		epoll_ctl(pair[0], EPOLL_CTL_ADD, pair[1], &(struct epoll_event){ EPOLLIN });
	}
	memcpy((void *)a[2], pair, sizeof(pair));
	return pair[1] < 0 || (a[1] && write(pair[1], data, a[0] % 8 == 7 ? 8 : sizeof(data)) < 0) ? -1 : 0;
}
