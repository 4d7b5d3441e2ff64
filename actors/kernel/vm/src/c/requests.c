#include <linux/rtnetlink.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/xfrm.h>

/* The objects that the program's netlink requests have added, and the messages that delete them. */
static struct {
	int has_ipsec, has_nftables;
	unsigned count;
	union { struct nlmsghdr head; char bytes[4096]; } deletions[32];
} added;

/*
 * Records how to undo an rtnetlink request. The type after each RTM_NEW* is the matching RTM_DEL*,
 * which takes the same message.
 */
static void plan_deletion(const struct nlmsghdr *request, size_t size)
{
	int type = request->nlmsg_type;
	unsigned at = added.count;

	/* Classes, filters and chains are deleted with their qdisc, which its header identifies. */
	if (type == RTM_NEWQDISC)
		size = NLMSG_SPACE(sizeof(struct tcmsg));
	if (type < RTM_BASE || type % 4 || type == RTM_NEWTCLASS || type == RTM_NEWTFILTER ||
	    type == RTM_NEWCHAIN || size > sizeof(added.deletions[0]) || at >= 32)
		return;
	memcpy(&added.deletions[at], request, size);
	added.deletions[at].head = (struct nlmsghdr){
		size, type + 1, NLM_F_REQUEST | (type == RTM_NEWACTION ? NLM_F_ROOT : 0)
	};
	added.count = at + 1;
}

/* Whether the message could delete or reconfigure one of the preset test devices. */
static int changes_world(const struct nlmsghdr *request)
{
	const struct ifinfomsg *link = NLMSG_DATA(request);
	int type = request->nlmsg_type;

	return (type == RTM_NEWLINK || type == RTM_DELLINK || type == RTM_SETLINK) &&
	       link->ifi_index < FIRST_NEW;
}

/* Whether the kernel drops this message without reporting an error. */
static int is_ignored(const struct nlmsghdr *request, size_t size)
{
	return !NLMSG_OK(request, size) || !(request->nlmsg_flags & NLM_F_REQUEST) ||
	       request->nlmsg_type < NLMSG_MIN_TYPE;
}

/* Like sendto on a netlink socket, but also reads the replies and fails if the request failed. */
static long netlink_request(const uint64_t *a)
{
	socklen_t size = sizeof(int);
	int protocol = -1, is_routing, error;

	getsockopt(a[0], SOL_SOCKET, SO_PROTOCOL, &protocol, &size);
	is_routing = protocol == NETLINK_ROUTE && is_data(a[1], a[2] + 64);
	if (is_routing && own_namespace >= 0 && changes_world((struct nlmsghdr *)a[1]))
		return refuse();
	if (syscall(SYS_sendto, a[0], a[1], a[2], a[3], a[4], a[5]) < 0)
		return -1;
	error = read_answers(a[0]);
	if (!error && is_data(a[1], NLMSG_HDRLEN) && is_ignored((struct nlmsghdr *)a[1], a[2]))
		error = EINVAL;
	if (!error && is_routing)
		plan_deletion((struct nlmsghdr *)a[1], a[2]);
	added.has_ipsec |= !error && protocol == NETLINK_XFRM;
	added.has_nftables |= protocol == NETLINK_NETFILTER;
	errno = error;
	return error ? -1 : 0;
}

/* One socket is kept for each protocol, because opening one takes longer than most deletions. */
static int deleters[3] = { -1, -1, -1 };

static void send_deletion(int protocol, const void *request, size_t size)
{
	int *fd = &deleters[protocol == NETLINK_ROUTE ? 0 : protocol == NETLINK_XFRM ? 1 : 2];

	if (*fd < 0)
		*fd = keep_open(socket(AF_NETLINK, SOCK_RAW, protocol));
	send(*fd, request, size, 0);
}

static void flush_ipsec(void)
{
	/*
	 * The values of XFRM_MSG_SETDEFAULT and XFRM_USERPOLICY_ACCEPT, which older headers lack.
	 */
	const uint8_t set_default = 0x27, accept = 2;
	/* The last two messages are padded to the common size with an empty 8-byte attribute. */
	struct { struct nlmsghdr head; uint8_t body[12]; } batch[4] = {
		{ { 28, XFRM_MSG_FLUSHPOLICY, NLM_F_REQUEST },
		  { 10, 0, XFRMA_POLICY_TYPE, 0, XFRM_POLICY_TYPE_MAIN } },
		{ { 28, XFRM_MSG_FLUSHPOLICY, NLM_F_REQUEST },
		  { 10, 0, XFRMA_POLICY_TYPE, 0, XFRM_POLICY_TYPE_SUB } },
		{ { 28, XFRM_MSG_FLUSHSA, NLM_F_REQUEST }, { [4] = 8 } },
		{ { 28, set_default, NLM_F_REQUEST }, { accept, accept, accept, 0, 8 } },
	};

	send_deletion(NETLINK_XFRM, batch, sizeof(batch));
}

static void flush_nftables(void)
{
	struct { struct nlmsghdr head; struct nfgenmsg body; } batch[3] = {
		{ { 20, NFNL_MSG_BATCH_BEGIN, NLM_F_REQUEST }, { .res_id = htons(NFNL_SUBSYS_NFTABLES) } },
		{ { 20, NFNL_SUBSYS_NFTABLES << 8 | NFT_MSG_DELTABLE, NLM_F_REQUEST } },
		{ { 20, NFNL_MSG_BATCH_END, NLM_F_REQUEST }, { .res_id = htons(NFNL_SUBSYS_NFTABLES) } },
	};

	send_deletion(NETLINK_NETFILTER, batch, sizeof(batch));
}

/* Removes the devices, addresses, routes, qdiscs and rules that the program added. */
static void undo_requests(void)
{
	for (; added.count; added.count--) {
		struct nlmsghdr *deletion = &added.deletions[added.count - 1].head;

		send_deletion(NETLINK_ROUTE, deletion, deletion->nlmsg_len);
	}
	if (added.has_ipsec)
		flush_ipsec();
	if (added.has_nftables)
		flush_nftables();
	added.has_ipsec = added.has_nftables = 0;
}
