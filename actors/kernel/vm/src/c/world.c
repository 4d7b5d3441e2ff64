#include <glob.h>
#include <linux/if_tun.h>
#include <linux/tipc_netlink.h>
#include <linux/veth.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/mount.h>

/*
 * The interface indices of the test devices. Device N has the addresses 10.0.N.1, fd00::10.0.N.1
 * and 02:00:00:00:0N:01. Its neighbour's addresses end in 2. Devices that a program creates have
 * indices from FIRST_NEW.
 */
enum { LOOPBACK = 1, SIMULATED, DUMMY, VETH, TAP, VCAN, VXCAN, VXCAN_PEER, FIRST_NEW = 16 };

static int first_namespace = -1, own_namespace = -1, peer_namespace = -1;

static int tap_fd = -1;

/* Moves a descriptor above the range that programs use and close. */
static int keep_open(int fd)
{
	int high = fcntl(fd, F_DUPFD_CLOEXEC, 230);

	close(fd);
	return high;
}

static int open_namespace(void)
{
	return keep_open(open("/proc/thread-self/ns/net", O_RDONLY));
}

static void raise_device(int index, const char *name, int host)
{
	struct ifinfomsg link = { .ifi_index = index, .ifi_flags = IFF_UP, .ifi_change = IFF_UP };
	uint8_t address[6] = { 2, 0, 0, 0, index, host };
	struct message message;

	begin_message(&message, RTM_SETLINK, 0, &link, sizeof(link));
	add_text(&message, IFLA_IFNAME, name);
	if (host)
		add_attribute(&message, IFLA_ADDRESS, address, sizeof(address));
	send_message(NETLINK_ROUTE, &message);
}

/* Adds an address attribute: the IPv4 address itself, or fd00:: followed by it for IPv6. */
static void add_address(struct message *message, int type, int family, uint32_t ipv4)
{
	uint32_t words[4] = { htonl(0xfd000000), 0, 0, htonl(ipv4) };

	add_attribute(message, type, family == AF_INET ? words + 3 : words, family == AF_INET ? 4 : 16);
}

static void assign_address(int index, int family, uint32_t ipv4)
{
	struct ifaddrmsg header = { family, family == AF_INET ? 24 : 120, IFA_F_NODAD, 0, index };
	struct message message;

	begin_message(&message, RTM_NEWADDR, NLM_F_CREATE, &header, sizeof(header));
	add_address(&message, IFA_LOCAL, family, ipv4);
	send_message(NETLINK_ROUTE, &message);
}

/* Brings a device up as host 1 or 2 of its subnet, with the other host as a static neighbour. */
static void configure_device(int index, const char *name, int host)
{
	uint8_t other[6] = { 2, 0, 0, 0, index, 3 - host };
	uint32_t network = 10 << 24 | index << 8;
	struct message message;

	raise_device(index, name, host);
	for (int family = AF_INET; family <= AF_INET6; family += AF_INET6 - AF_INET) {
		struct ndmsg header = { family, .ndm_ifindex = index, .ndm_state = NUD_PERMANENT };

		assign_address(index, family, network | host);
		begin_message(&message, RTM_NEWNEIGH, NLM_F_CREATE, &header, sizeof(header));
		add_address(&message, NDA_DST, family, network | (3 - host));
		add_attribute(&message, NDA_LLADDR, other, sizeof(other));
		send_message(NETLINK_ROUTE, &message);
	}
}

/* Moves this thread to a new network namespace, without IPv6 DAD or router solicitations. */
static int enter_new_namespace(void)
{
	/* Without this, each tunnel driver creates a fallback device, which uses up an index. */
	set_file("/proc/sys/net/core/fb_tunnels_only_for_init_net", "1");
	if (unshare(CLONE_NEWNET))
		return -1;
	set_file("/proc/sys/net/ipv6/conf/default/accept_dad", "0");
	set_file("/proc/sys/net/ipv6/conf/default/router_solicitations", "0");
	set_file("/proc/sys/net/ipv4/conf/lo/disable_xfrm", "0");
	raise_device(LOOPBACK, "lo", 0);
	assign_address(LOOPBACK, AF_INET6, INADDR_LOOPBACK);
	return open_namespace();
}

static void make_namespace(void)
{
	if (first_namespace < 0)
		first_namespace = open_namespace();
	setns(first_namespace, CLONE_NEWNET);
	own_namespace = enter_new_namespace();
}

/*
 * Creates a device, or a pair of devices if `peer_index` is not zero. The peer goes into the
 * namespace `peer_side`, unless that is -1.
 */
static int create_device(const char *kind, int index, int peer_index, int peer_side)
{
	struct ifinfomsg link = { .ifi_index = index }, peer = { .ifi_index = peer_index };
	struct nlattr *info, *data, *other;
	struct message message;

	begin_message(&message, RTM_NEWLINK, NLM_F_CREATE | NLM_F_EXCL, &link, sizeof(link));
	add_number(&message, IFLA_NUM_TX_QUEUES, 4);
	add_number(&message, IFLA_NUM_RX_QUEUES, 4);
	info = add_attribute(&message, IFLA_LINKINFO, "", 0);
	add_text(&message, IFLA_INFO_KIND, kind);
	if (peer_index) {
		data = add_attribute(&message, IFLA_INFO_DATA, "", 0);
		other = add_attribute(&message, VETH_INFO_PEER, &peer, sizeof(peer));
		if (peer_side != -1)
			add_number(&message, IFLA_NET_NS_FD, peer_side);
		end_nest(&message, other);
		end_nest(&message, data);
	}
	end_nest(&message, info);
	return send_message(NETLINK_ROUTE, &message);
}

/* netdevsim supports most operations of real hardware. Its device takes the first free index. */
static void make_simulated(void)
{
	set_file("/sys/bus/netdevsim/del_device", "1");
	set_file("/sys/bus/netdevsim/new_device", "1 1 4");
	configure_device(SIMULATED, "sim0", 1);
}

/* Creates a dummy device, which has the default route and drops every packet. */
static void make_dummy(void)
{
	struct message message;

	if (create_device("dummy", DUMMY, 0, -1))
		return;
	configure_device(DUMMY, "dummy0", 1);
	for (int family = AF_INET; family <= AF_INET6; family += AF_INET6 - AF_INET) {
		struct rtmsg route = { family, .rtm_table = RT_TABLE_MAIN, .rtm_type = RTN_UNICAST };

		begin_message(&message, RTM_NEWROUTE, NLM_F_CREATE, &route, sizeof(route));
		add_address(&message, RTA_GATEWAY, family, 10 << 24 | DUMMY << 8 | 2);
		send_message(NETLINK_ROUTE, &message);
	}
}

/* Creates a veth pair to a second namespace, so that packets really pass between two hosts. */
static void make_peer(void)
{
	if (own_namespace < 0 || (peer_namespace = enter_new_namespace()) < 0)
		return;
	setns(own_namespace, CLONE_NEWNET);
	create_device("veth", VETH, VETH, peer_namespace);
	configure_device(VETH, "veth0", 1);
	setns(peer_namespace, CLONE_NEWNET);
	configure_device(VETH, "veth0", 2);
	setns(own_namespace, CLONE_NEWNET);
}

static void enable_features_here(void)
{
	glob_t switches = { 0 };

	glob("/proc/sys/net/*/*_enable", 0, NULL, &switches);
	for (size_t at = 0; at < switches.gl_pathc; at++)
		set_file(switches.gl_pathv[at], "1");
	globfree(&switches);
}

/* Turns on the protocol extensions that are off by default, in both namespaces. */
static void enable_features(void)
{
	if (!setns(peer_namespace, CLONE_NEWNET))
		enable_features_here();
	if (!setns(own_namespace, CLONE_NEWNET))
		enable_features_here();
}

static void make_tap(void)
{
	struct ifreq device = { .ifr_name = "tap0", .ifr_flags = IFF_TAP | IFF_NO_PI };
	int index = TAP;

	tap_fd = keep_open(open("/dev/net/tun", O_RDWR | O_NONBLOCK));
	ioctl(tap_fd, TUNSETIFINDEX, &index);
	if (!ioctl(tap_fd, TUNSETIFF, &device))
		configure_device(TAP, "tap0", 1);
}

static void make_can_buses(void)
{
	create_device("vcan", VCAN, 0, -1);
	create_device("vxcan", VXCAN, VXCAN_PEER, -1);
	raise_device(VCAN, "vcan0", 0);
	raise_device(VXCAN, "vxcan0", 0);
	raise_device(VXCAN_PEER, "vxcan1", 0);
}

static void join_tipc_cluster(long family, uint32_t node)
{
	struct genlmsghdr header = { .cmd = TIPC_NL_NET_SET };
	struct message message;
	struct nlattr *nest;

	begin_message(&message, family, 0, &header, sizeof(header));
	nest = add_attribute(&message, TIPC_NLA_NET | NLA_F_NESTED, "", 0);
	add_number(&message, TIPC_NLA_NET_ADDR, node);
	end_nest(&message, nest);
	send_message(NETLINK_GENERIC, &message);

	header.cmd = TIPC_NL_BEARER_ENABLE;
	begin_message(&message, family, 0, &header, sizeof(header));
	nest = add_attribute(&message, TIPC_NLA_BEARER | NLA_F_NESTED, "", 0);
	add_text(&message, TIPC_NLA_BEARER_NAME, "eth:veth0");
	end_nest(&message, nest);
	send_message(NETLINK_GENERIC, &message);
}

/* This host is TIPC node 1.1.1 and the peer is 1.1.2. They need a moment to find each other. */
static void make_tipc_cluster(void)
{
	long family = family_named(TIPC_GENL_V2_NAME);

	if (family < 0 || setns(peer_namespace, CLONE_NEWNET))
		return;
	join_tipc_cluster(family, 0x1001002);
	setns(own_namespace, CLONE_NEWNET);
	join_tipc_cluster(family, 0x1001001);
	usleep(600000);
}
