//! Tests of the descriptions of sockets and netlink messages.

use super::{check, described, described_in};

#[track_caller]
fn check_in_network(code: &str, expected: &[&str]) {
    let text = described_in("net/thing", code).unwrap();
    for part in expected {
        assert!(text.contains(part), "{part:?} is not in\n{text}");
    }
}

#[test]
fn a_family_of_sockets_gets_its_address_and_its_options() {
    let driver = r#"
enum { PF_THING = 50, SOL_THING = 300, THING_WINDOW = 1 };
struct net_proto_family { int family; };
struct proto_ops { void *bind, *setsockopt; };
struct sockaddr_thing { short family; short port; };
static int bind_thing(void *socket, void *given) { struct sockaddr_thing *address = given; }
static int set(void *socket, int level, int name, char __user *value, int size) {
    long window;
    if (level != SOL_THING) return -1;
    switch (name) { case THING_WINDOW: return copy_from_user(&window, value, 8); }
}
static const struct proto_ops operations = { .bind = bind_thing, .setsockopt = set };
static const struct net_proto_family thing = { .family = PF_THING };
"#;
    let parts = [
        "socket$thing(family const[50]",
        "\tfamily\tconst[50, int16]\n\tport\tint16",
        "level const[SOL_THING], name const[THING_WINDOW], value ptr[inout, THING_WINDOW_value]",
        "THING_WINDOW_value {\n\tvalue\tint64",
    ];
    check(driver, &parts);
}

#[test]
fn netlink_commands_get_the_attributes_that_their_handlers_read() {
    let driver = r#"
enum { NLA_U32 = 3, NLA_STRING = 5, NLA_NESTED = 8 };
enum { LAMP_NAME = 1, LAMP_LEVEL, LAMP_BULB, LAMP_UNUSED };
enum { BULB_WATTS = 1 };
enum { LAMP_SET = 7, RTM_NEWLAMP = 90 };
struct nla_policy { int type; };
struct genl_ops { int cmd; void *doit; };
struct genl_family { const char *name; const void *policy, *ops; };
struct lampmsg { char family, kind; };
static const struct nla_policy bulbs[] = { [BULB_WATTS] = { .type = NLA_U32 } };
static const struct nla_policy lamps[] = {
    [LAMP_NAME] = { .type = NLA_STRING },
    [LAMP_LEVEL] = { .type = NLA_U32 },
    [LAMP_BULB] = { .type = NLA_NESTED },
    [LAMP_UNUSED] = { .type = NLA_U32 },
};
static int set(void **given) {
    return !given[LAMP_NAME] + nla_get_be32(given[LAMP_LEVEL]) + nla_parse_nested(0, 1, given[LAMP_BULB], bulbs);
}
static const struct genl_ops commands[] = { { .cmd = LAMP_SET, .doit = set } };
static struct genl_family family = { .name = "lamp", .policy = lamps, .ops = commands };
static int make(void *message) { struct lampmsg *head; return nlmsg_parse(message, sizeof(*head), 0, 1, bulbs); }
int start(void) { return rtnl_register(2, RTM_NEWLAMP, make, 0, 0) + netlink_kernel_create(0, 31, 0); }
"#;
    check(
        driver,
        &[
            "syz_genetlink_get_family_id$lamp(name ptr[in, string[\"lamp\"]], fd fd_netlink_16) lamp_family",
            "\tkind\tlamp_family\n",
            "\tcommand\tconst[LAMP_SET, int8]",
            "netlink_attribute[LAMP_LEVEL, 0, int32be]",
            "netlink_attribute[LAMP_BULB, 1, LAMP_BULB_attributes]",
            "LAMP_BULB_attributes {\n\ta_BULB_WATTS",
            "sendto$RTM_NEWLAMP(fd fd_netlink_0,",
            "\tfamily\tconst[2, int8]\n\tkind\tint8\n\trest\tarray[const[0, int8], 2]",
            "protocol const[31]",
        ],
    );
    assert!(!described(driver).unwrap().contains("LAMP_UNUSED"));
}

#[test]
fn each_kind_of_qdisc_has_its_own_name_options_and_handle() {
    let code = r#"
enum { NLA_U32 = 3, RTM_NEWQDISC = 36 };
enum { TCA_SIEVE_MESH = 1, TCA_SIEVE_DEPTH };
struct nlattr;
struct nla_policy { int type; };
struct Qdisc_ops { const char *id; void *init, *change; };
struct funnel_options { int width; };
static const struct nla_policy sieve_policy[] = {
    [TCA_SIEVE_MESH] = { .type = NLA_U32 },
    [TCA_SIEVE_DEPTH] = { .type = NLA_U32 },
};
static int sieve_init(void *qdisc, struct nlattr *given) {
    struct nlattr *table[3];
    nla_parse_nested(table, 2, given, sieve_policy);
    if (!table[TCA_SIEVE_MESH])
        return -EINVAL;
    return nla_get_u32(table[TCA_SIEVE_DEPTH]);
}
static int funnel_init(void *qdisc, struct nlattr *given) {
    struct funnel_options *options = nla_data(given);
    return options->width;
}
static struct Qdisc_ops sieve = { .id = "sieve", .init = sieve_init };
static struct Qdisc_ops funnel = { .id = "funnel", .init = funnel_init, .change = funnel_init };
static int make(void *message) { return 0; }
int start(void) { return rtnl_register(0, RTM_NEWQDISC, make, 0, 0); }
"#;
    check_in_network(
        &format!("#define EINVAL 22\n{code}"),
        &[
            "netlink_attribute[1, 0, string[\"sieve\"]]",
            "likely[netlink_attribute[TCA_SIEVE_MESH, 0, int32]]",
            "optional[netlink_attribute[TCA_SIEVE_DEPTH, 0, int32]]",
            "netlink_attribute[2, 1, funnel_options]",
            "\tmajor\tqdisc_funnel (inout)",
            "sendto$change_qdisc_funnel(",
            "syz_transmit_frame$through_qdisc(",
        ],
    );
}

#[test]
fn objects_that_a_batch_creates_are_named_by_later_messages() {
    let code = r#"
enum { NLA_U32 = 3, NLA_STRING = 5, NFNL_CB_BATCH = 2, SUBSYS_SHELVES = 9 };
enum { MSG_NEWSHELF, MSG_NEWBOOK };
enum { SHELF_NAME = 1 };
enum { BOOK_SHELF = 1, BOOK_IFINDEX };
struct nla_policy { int type; };
struct nfnl_callback { void *call; int type; const void *policy; };
struct nfnetlink_subsystem { int subsys_id; const void *cb; };
static const struct nla_policy shelves[] = { [SHELF_NAME] = { .type = NLA_STRING } };
static const struct nla_policy books[] = {
    [BOOK_SHELF] = { .type = NLA_STRING },
    [BOOK_IFINDEX] = { .type = NLA_U32 },
};
static int new_shelf(void **given) { return !given[SHELF_NAME]; }
static int new_book(void **given) { return !given[BOOK_SHELF] + nla_get_u32(given[BOOK_IFINDEX]); }
static const struct nfnl_callback callbacks[] = {
    [MSG_NEWSHELF] = { .call = new_shelf, .type = NFNL_CB_BATCH, .policy = shelves },
    [MSG_NEWBOOK] = { .call = new_book, .type = NFNL_CB_BATCH, .policy = books },
};
static const struct nfnetlink_subsystem library = { .subsys_id = SUBSYS_SHELVES, .cb = callbacks };
"#;
    check_in_network(
        code,
        &[
            "\tname\tname_of_shelf (inout)",
            "netlink_attribute[BOOK_SHELF, 0, name_of_shelf]",
            "netlink_attribute[BOOK_IFINDEX, 0, device_index]",
            "\tsubsystem\tconst[SUBSYS_SHELVES, int16be]",
            "\tmessages\tarray[SUBSYS_SHELVES_any_message, 2:5]",
        ],
    );
}

#[test]
fn a_protocol_gets_a_peer_its_control_messages_and_its_own_family() {
    let code = r#"
#define CMSG_LEN(size) (size)
enum { PF_INET6 = 10, SOCK_STREAM = 1, IPPROTO_THING = 200, SOL_THING = 300, THING_MARK = 4 };
struct proto_ops { int family; void *sendmsg; };
struct inet_protosw { int type, protocol; const void *ops; };
struct cmsghdr { int cmsg_len, cmsg_level, cmsg_type; };
struct mark { int colour; int ifindex; };
static int send_thing(void *socket, struct cmsghdr *control) {
    if (control->cmsg_level != SOL_THING) return 0;
    switch (control->cmsg_type) {
    case THING_MARK: return control->cmsg_len != CMSG_LEN(sizeof(struct mark));
    }
}
static const struct proto_ops operations = { .family = PF_INET6, .sendmsg = send_thing };
static struct inet_protosw thing = { .type = SOCK_STREAM, .protocol = IPPROTO_THING, .ops = &operations };
"#;
    check_in_network(
        code,
        &[
            "syz_peer_socket$thing(family const[10], kind const[SOCK_STREAM], protocol const[IPPROTO_THING])",
            "client fd_thing_client, to ptr[in, ip_endpoint]",
            "control_message[const[SOL_THING, int32], THING_MARK, mark]",
            "\tifindex\tor_zero[int32, device_index]",
        ],
    );
}

#[test]
fn each_expression_gets_a_rule_in_a_chain_that_packets_pass() {
    let code = r#"
enum { NLA_U32 = 3, NLA_STRING = 5, NLA_NESTED = 8, NFNL_CB_BATCH = 2, SUBSYS = 10 };
enum { NFT_MSG_NEWTABLE, NFT_MSG_NEWCHAIN, NFT_MSG_NEWRULE };
enum { NFTA_CHAIN_TABLE = 1, NFTA_CHAIN_NAME, NFTA_CHAIN_HOOK };
enum { NFTA_RULE_TABLE = 1, NFTA_RULE_CHAIN, NFTA_RULE_EXPRESSIONS };
enum { NFTA_EXPR_NAME = 1, NFTA_EXPR_DATA };
enum { NFTA_IMMEDIATE_DREG = 1, NFTA_IMMEDIATE_DATA };
enum { NFTA_DYE_SREG = 1, NFTA_DYE_HANDLE };
struct nla_policy { int type; };
struct nft_expr_type { const char *name; const void *policy; };
struct nfnl_callback { void *call; int type; };
struct nfnetlink_subsystem { int subsys_id; const void *cb; };
static const struct nla_policy dyes[] = {
    [NFTA_DYE_SREG] = { .type = NLA_U32 },
    [NFTA_DYE_HANDLE] = { .type = NLA_U32 },
};
static struct nft_expr_type dye = { .name = "dye", .policy = dyes };
static int make(void **given) { return 0; }
static const struct nfnl_callback callbacks[] = {
    [NFT_MSG_NEWTABLE] = { .call = make, .type = NFNL_CB_BATCH },
    [NFT_MSG_NEWCHAIN] = { .call = make, .type = NFNL_CB_BATCH },
    [NFT_MSG_NEWRULE] = { .call = make, .type = NFNL_CB_BATCH },
};
static const struct nfnetlink_subsystem tables = { .subsys_id = SUBSYS, .cb = callbacks };
"#;
    check_in_network(
        code,
        &[
            "sendto$rule_with_dye(",
            "netlink_attribute[NFTA_RULE_CHAIN, 0, name_of_base_chain]",
            "\tname\tname_of_base_chain (inout)",
            "netlink_attribute[NFTA_DYE_SREG, 0, filter_register]",
            "seldom[netlink_attribute[NFTA_DYE_HANDLE, 0, int32]]",
            "syz_pass_frame$through_chain(",
        ],
    );
}

#[test]
fn a_struct_whose_fields_must_agree_gets_typical_values_and_a_random_form() {
    let code = r#"
enum { RTM_NEWQDISC = 36 };
struct nlattr;
struct Qdisc_ops { const char *id; void *init; };
struct tc_mqprio_qopt { char num_tc, prio_tc_map[16], hw; short count[16], offset[16]; };
static int init(void *qdisc, struct nlattr *given) {
    struct tc_mqprio_qopt *options = nla_data(given);
    return options->hw;
}
static struct Qdisc_ops sorter = { .id = "sorter", .init = init };
static int make(void *message) { return 0; }
int start(void) { return rtnl_register(0, RTM_NEWQDISC, make, 0, 0); }
"#;
    check_in_network(
        code,
        &[
            "usual_tc_mqprio_qopt {\n\tnum_tc\tconst[2, int8]",
            "\ntc_mqprio_qopt {\n\tnum_tc\tint8",
            "\trare_any\ttc_mqprio_qopt\n] [size[82]]",
        ],
    );
}

#[test]
fn a_master_device_gets_ports_with_their_traffic_and_options() {
    let code = r#"
enum { NLA_U32 = 3, HUB_PORT_SPEED = 1, PF_HUB = 50, RTM_NEWHUB = 92 };
struct nla_policy { int type; };
struct rtnl_link_ops { const char *kind; const void *slave_policy; };
struct net_device_ops { void *ndo_add_slave, *ndo_fdb_add; };
struct rtnl_msg_handler { void *owner; int protocol, msgtype; void *doit, *dumpit; };
struct rtgenmsg { char family; };
static int act(void *message) { return 0; }
static const struct nla_policy ports[] = { [HUB_PORT_SPEED] = { .type = NLA_U32 } };
static const struct net_device_ops operations = { .ndo_add_slave = act, .ndo_fdb_add = act };
static struct rtnl_link_ops hub = { .kind = "hub", .slave_policy = ports };
static const struct rtnl_msg_handler handlers[] = { { 0, PF_HUB, RTM_NEWHUB, act, 0 } };
"#;
    check_in_network(
        code,
        &[
            "ptr[in, new_port[port_of_hub_20, 22, link_hub]]",
            "syz_pass_frame$into_port_of_hub_20(device const[22]",
            "netlink_attribute[HUB_PORT_SPEED, 0, int32]",
            "\theader\tforwarding_entry[link_hub, port_of_hub]",
            "sendto$RTM_NEWHUB(",
        ],
    );
}

#[test]
fn the_code_that_all_sockets_share_is_reached_through_ordinary_sockets() {
    let code = r#"
enum { SO_WIDTH = 70, SO_SIEVE = 71, SIOCSTHING = 0x8999 };
struct sock_fprog { short len; void *filter; };
int sock_setsockopt(void *socket, int level, int name, char __user *value, int size) {
    long width;
    switch (name) {
    case SO_WIDTH: return copy_from_user(&width, value, 8);
    case SO_SIEVE: { struct sock_fprog program; return copy_from_user(&program, value, 16); }
    }
}
int dev_ioctl(void *net, unsigned int command, void *request) {
    switch (command) { case SIOCSTHING: return 0; }
}
"#;
    let parts = [
        "socket$ordinary_udp(family const[2]",
        "socketpair$ordinary_unix_stream(",
        "(fd fd_ordinary, level const[1], name const[SO_WIDTH]",
        "SO_SIEVE_value {\n\tvalue\tfilter_program",
        "ioctl$SIOCSTHING(fd fd_ordinary, command const[SIOCSTHING]",
    ];
    check_in_network(code, &parts);
}
