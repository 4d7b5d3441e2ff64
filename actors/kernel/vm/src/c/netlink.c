#include <linux/genetlink.h>
#include <linux/rtnetlink.h>

struct message {
	struct nlmsghdr head;
	char body[512];
};

static void begin_message(struct message *message, int type, int flags, const void *header,
			  size_t size)
{
	memset(message, 0, sizeof(*message));
	message->head.nlmsg_len = NLMSG_SPACE(size);
	message->head.nlmsg_type = type;
	message->head.nlmsg_flags = NLM_F_REQUEST | flags;
	memcpy(message->body, header, size);
}

static struct nlattr *add_attribute(struct message *message, int type, const void *data, size_t size)
{
	struct nlattr *attribute = (struct nlattr *)((char *)message + message->head.nlmsg_len);

	attribute->nla_type = type;
	attribute->nla_len = NLA_HDRLEN + size;
	memcpy(attribute + 1, data, size);
	message->head.nlmsg_len += NLA_ALIGN(attribute->nla_len);
	return attribute;
}

static void add_number(struct message *message, int type, uint32_t number)
{
	add_attribute(message, type, &number, sizeof(number));
}

static void add_text(struct message *message, int type, const char *text)
{
	add_attribute(message, type, text, strlen(text) + 1);
}

/* Closes a nested attribute, so that it contains all the attributes added after it. */
static void end_nest(struct message *message, struct nlattr *nest)
{
	nest->nla_len = (char *)message + message->head.nlmsg_len - (char *)nest;
}

/* Reads the kernel's replies, which also advances a dump. Returns the first error in them. */
static int read_answers(int fd)
{
	struct { struct nlmsghdr head; int error; } answer;
	int error = 0;

	for (int count = 0; count < 64 && recv(fd, &answer, sizeof(answer), MSG_DONTWAIT) > 0; count++)
		if (!error && answer.head.nlmsg_type == NLMSG_ERROR)
			error = -answer.error;
	return error;
}

/* Sends a netlink request in this thread's network namespace, and returns its error. */
static int send_message(int protocol, const struct message *message)
{
	int fd = socket(AF_NETLINK, SOCK_RAW, protocol), error;

	error = send(fd, message, message->head.nlmsg_len, 0) < 0 ? errno : read_answers(fd);
	close(fd);
	return error;
}

/* Returns the id of a generic netlink family, or -1. */
static long family_named(const char *name)
{
	struct genlmsghdr header = { .cmd = CTRL_CMD_GETFAMILY };
	int fd = socket(AF_NETLINK, SOCK_RAW, NETLINK_GENERIC);
	struct message message;
	long family = -1, size;

	begin_message(&message, GENL_ID_CTRL, 0, &header, sizeof(header));
	add_text(&message, CTRL_ATTR_FAMILY_NAME, name);
	send(fd, &message, message.head.nlmsg_len, 0);
	size = recv(fd, &message, sizeof(message), MSG_DONTWAIT) - NLMSG_HDRLEN;
	for (long at = GENL_HDRLEN; message.head.nlmsg_type == GENL_ID_CTRL && at + 8 <= size;) {
		struct nlattr *attribute = (struct nlattr *)(message.body + at);

		if (attribute->nla_type == CTRL_ATTR_FAMILY_ID)
			family = *(uint16_t *)(attribute + 1);
		at += attribute->nla_len ? NLA_ALIGN(attribute->nla_len) : size;
	}
	close(fd);
	return family;
}
