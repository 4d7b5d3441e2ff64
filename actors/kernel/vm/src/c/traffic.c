#include <linux/if_ether.h>
#include <linux/if_packet.h>

static long socket_in(int namespace, const uint64_t *a)
{
	int is_away = own_namespace >= 0 && !setns(namespace, CLONE_NEWNET);
	int fd = socket(a[0], a[1], a[2]), error = errno;

	if (is_away)
		setns(own_namespace, CLONE_NEWNET);
	errno = error;
	return fd;
}

static long first_namespace_socket(const uint64_t *a)
{
	return socket_in(first_namespace, a);
}

static long peer_socket(const uint64_t *a)
{
	return socket_in(peer_namespace, a);
}

/*
 * Binds the server a[0] to the address a[2] of size a[3], and connects the client a[1] to it.
 * Returns the server's end of the connection.
 */
static long connect_sockets(const uint64_t *a)
{
	struct sockaddr *address = (struct sockaddr *)a[2];
	int listens, accepted;

	/* If the protocol does not support bind, both ends connect to the address. */
	if (bind(a[0], address, a[3]) && (errno != EOPNOTSUPP || connect(a[0], address, a[3])))
		return -1;
	listens = !listen(a[0], 4);
	/* If the protocol does not support connect, as on a bus, both ends bind to the address. */
	if (connect(a[1], address, a[3]) && errno != EINPROGRESS && errno != EINTR &&
	    (errno != EOPNOTSUPP || bind(a[1], address, a[3])))
		return -1;
	/* If no connection is ready, the executor soon interrupts the wait. */
	accepted = listens ? accept4(a[0], NULL, NULL, SOCK_NONBLOCK) : -1;
	return accepted < 0 ? dup(a[0]) : accepted;
}

static uint32_t add_words(uint32_t sum, const uint8_t *bytes, size_t size)
{
	for (size_t at = 0; at < size; at++)
		sum += at % 2 ? bytes[at] : bytes[at] << 8;
	return sum;
}

/* Stores the Internet checksum of `bytes`, plus the pseudo-header `sum`, at offset `at`. */
static void put_checksum(uint8_t *bytes, size_t size, size_t at, uint32_t sum)
{
	if (at + 2 > size)
		return;
	bytes[at] = bytes[at + 1] = 0;
	for (sum = add_words(sum, bytes, size); sum >> 16;)
		sum = (sum & 0xffff) + (sum >> 16);
	bytes[at] = ~sum >> 8;
	bytes[at + 1] = ~sum;
}

static void put_sctp_checksum(uint8_t *bytes, size_t size)
{
	uint32_t crc = ~0u;

	memset(bytes + 8, 0, 4);
	for (size_t bit = 0; bit < 8 * size; bit++)
		crc = crc >> 1 ^ ((crc ^ bytes[bit / 8] >> bit % 8) & 1 ? 0x82f63b78 : 0);
	crc = ~crc;
	memcpy(bytes + 8, &crc, 4);
}

/* The offset of the IP payload in an Ethernet frame, or of the Ethernet payload if it is not IP. */
static size_t payload_offset(const uint8_t *frame)
{
	int type = frame[12] << 8 | frame[13];

	return ETH_HLEN + (type == ETH_P_IP ? frame[ETH_HLEN] % 16 * 4 : type == ETH_P_IPV6 ? 40 : 0);
}

/* Fills in the length and the checksums of the IP packet in an Ethernet frame. */
static void complete_frame(uint8_t *frame, size_t size)
{
	size_t offset = payload_offset(frame), length = size - offset;
	uint8_t *ip = frame + ETH_HLEN, *payload = frame + offset;
	int is_ipv4 = frame[12] == ETH_P_IP >> 8, protocol = ip[is_ipv4 ? 9 : 6];
	uint32_t sum = add_words(protocol + length, ip + (is_ipv4 ? 12 : 8), is_ipv4 ? 8 : 32);
	uint16_t total = htons(is_ipv4 ? size - ETH_HLEN : length);

	if (offset == ETH_HLEN || offset > size)
		return;
	memcpy(ip + (is_ipv4 ? 2 : 4), &total, 2);
	if (is_ipv4)
		put_checksum(ip, offset - ETH_HLEN, 10, 0);
	if (protocol == IPPROTO_ICMP || protocol == IPPROTO_IGMP)
		put_checksum(payload, length, 2, 0);
	else if (protocol == IPPROTO_ICMPV6)
		put_checksum(payload, length, 2, sum);
	else if (protocol == IPPROTO_UDP || protocol == IPPROTO_DCCP)
		put_checksum(payload, length, 6, sum);
	else if (protocol == IPPROTO_TCP)
		put_checksum(payload, length, 16, sum);
	else if (protocol == IPPROTO_SCTP && length >= 12)
		put_sctp_checksum(payload, length);
}

/* Replaces a destination MAC address that starts with 02 with that of the receiving device. */
static void address_frame(uint8_t *frame, int device, int host)
{
	if (frame[0] == 2)
		memcpy(frame, device == LOOPBACK ? (uint8_t[6]){ 0 } : (uint8_t[]){ 2, 0, 0, 0, device, host }, 6);
}

/* Makes the tap device receive the Ethernet frame a[0] of size a[1]. */
static long receive_frame(const uint64_t *a)
{
	if (!is_data(a[0], a[1] + 64))
		return refuse();
	address_frame((uint8_t *)a[0], TAP, 1);
	complete_frame((uint8_t *)a[0], a[1]);
	return write(tap_fd, (void *)a[0], a[1]);
}

/* Closing a packet socket waits for a grace period, so each namespace keeps one for sending. */
static int senders[2] = { -1, -1 };

/*
 * Sends the frame a[1] of size a[2] from device a[0], or from the peer's veth if a[3] is odd. The
 * frame's priority is the traffic control class a[5]:a[4].
 */
static long transmit_frame(const uint64_t *a)
{
	struct sockaddr_ll device = { AF_PACKET, .sll_ifindex = a[3] % 2 ? VETH : a[0] };
	int *fd = &senders[a[3] % 2], priority = a[5] << 16 | (uint16_t)a[4];

	if (!is_data(a[1], a[2] + 64))
		return refuse();
	if (*fd < 0)
		*fd = keep_open(socket_in(a[3] % 2 ? peer_namespace : own_namespace,
					  (uint64_t[]){ AF_PACKET, SOCK_RAW | SOCK_NONBLOCK, 0 }));
	address_frame((uint8_t *)a[1], device.sll_ifindex, 2 - a[3] % 2);
	complete_frame((uint8_t *)a[1], a[2]);
	memcpy(&device.sll_protocol, (uint8_t *)a[1] + 12, 2);
	setsockopt(*fd, SOL_SOCKET, SO_PRIORITY, &priority, sizeof(priority));
	return sendto(*fd, (void *)a[1], a[2], 0, (struct sockaddr *)&device, sizeof(device));
}

/* Like transmit_frame, but a veth or tap device then also receives the frame. */
static long pass_frame(const uint64_t *a)
{
	long sent = transmit_frame((uint64_t[]){ a[0], a[1], a[2], 0, 0, 0 });

	if (a[0] == VETH)
		return transmit_frame((uint64_t[]){ a[0], a[1], a[2], 1, 0, 0 });
	return a[0] == TAP ? receive_frame(a + 1) : sent;
}

/* The last frames that the namespace has sent or received since the program began. */
static struct {
	int fd;
	unsigned count;
	struct { struct sockaddr_ll device; long size; uint8_t bytes[2048]; } frames[8];
} captured;

static void start_capture(void)
{
	captured.fd = keep_open(socket(AF_PACKET, SOCK_RAW | SOCK_NONBLOCK, htons(ETH_P_ALL)));
	captured.count = 0;
}

static void stop_capture(void)
{
	close(captured.fd);
}

/* Reads the captured frames. Loopback shows each frame twice, so its outgoing copy is skipped. */
static void read_captured(void)
{
	__typeof__(captured.frames[0]) frame;
	socklen_t size = sizeof(frame.device);

	for (int count = 0; count < 64; count++) {
		frame.size = recvfrom(captured.fd, frame.bytes, sizeof(frame.bytes), 0,
				      (struct sockaddr *)&frame.device, &size);
		if (frame.size < 0)
			break;
		if (frame.device.sll_ifindex != LOOPBACK || frame.device.sll_pkttype != PACKET_OUTGOING)
			captured.frames[captured.count++ % 8] = frame;
	}
}

/*
 * Resends a captured frame, a[0] frames back from the latest, with the a[3] bytes at a[2] written
 * at offset a[1] of its payload. If a[4] is set, the frame ends after those bytes. The frame thus
 * has the ports, tags and sequence numbers of a live connection.
 */
static long replay_frame(const uint64_t *a)
{
	uint8_t *bytes = (uint8_t *)(DATA + DATA_SIZE / 2);
	__typeof__(captured.frames[0]) *frame;
	uint64_t start, end;
	int is_peers;

	read_captured();
	if (!captured.count || !is_data(a[2], a[3]))
		return refuse();
	frame = &captured.frames[(captured.count - 1 - a[0] % 8 % captured.count) % 8];
	memset(bytes, 0, 4096);
	memcpy(bytes, frame->bytes, frame->size);
	start = (frame->device.sll_halen == ETH_ALEN ? payload_offset(bytes) : 0) + a[1] % 1024;
	end = start + a[3] % 2048;
	memcpy(bytes + start, (void *)a[2], end - start);
	if (!a[4] && end < (uint64_t)frame->size)
		end = frame->size;
	is_peers = frame->device.sll_ifindex == VETH && frame->device.sll_pkttype != PACKET_OUTGOING;
	return transmit_frame((uint64_t[6]){ frame->device.sll_ifindex, (uint64_t)bytes, end, is_peers });
}
