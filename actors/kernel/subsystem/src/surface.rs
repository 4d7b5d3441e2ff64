//! Finds a target's surface options from its source. These Kconfig options provide the objects that
//! the target operates on, such as disks, sockets and network devices. Without them, most calls
//! into the target would fail their first checks.

use std::sync::LazyLock;

use abaci_git::is_under;
use abaci_kbuild::Kconfig;
use regex::Regex;

/// Each pair is a string to look for in a C file, and the options that let test programs create the
/// kind of object that such a file uses.
const FACILITIES: [(&str, &str); 6] = [
    ("<linux/blkdev.h>", DISKS),
    ("<linux/blk-mq.h>", DISKS),
    ("<linux/file.h>", "TMPFS EVENTFD EPOLL TIMERFD"),
    ("configfs_register_subsystem(", "CONFIGFS_FS"),
    ("<net/sock.h>", SOCKETS),
    ("<linux/netdevice.h>", SOCKETS),
];
const DISKS: &str = "BLK_DEV_LOOP VIRTIO_BLK TMPFS";
const SOCKETS: &str = "UNIX INET";

/// More pairs like [`FACILITIES`], used only for code under `fs/`.
const FILE_SYSTEM_FACILITIES: [(&str, &str); 6] = [
    ("register_filesystem(", FILE_SYSTEMS),
    ("CONFIG_QUOTA", "QUOTA QFMT_V2"),
    ("fscrypt_", "FS_ENCRYPTION"),
    ("fsverity_", "FS_VERITY"),
    ("CONFIG_UNICODE", "UNICODE"),
    ("load_nls(", "NLS_CODEPAGE_437 NLS_ISO8859_1 NLS_UTF8"),
];
const FILE_SYSTEMS: &str = "BLK_DEV_LOOP TMPFS TMPFS_XATTR TMPFS_POSIX_ACL MEMFD_CREATE FILE_LOCKING \
    FHANDLE ADVISE_SYSCALLS";

/// Code in these directories is tested with network devices, addresses and a peer set up.
const NETWORK_DIRECTORIES: [&str; 2] = ["net", "drivers/net"];
const NETWORK: &str = "UNIX INET IPV6 IP_MULTICAST PACKET TUN VETH DUMMY NET_NS DEBUG_NET";
/// More pairs like [`FACILITIES`], used only for network code. The options enable virtual devices
/// that implement the operations that the code calls, and the features that send it packets.
const NETWORK_FACILITIES: [(&str, &str); 10] = [
    ("ethtool_ops->", "NETDEVSIM ETHTOOL_NETLINK"),
    ("->ndo_setup_tc", "NETDEVSIM"),
    ("struct tcf_proto_ops", "NET_SCH_INGRESS NET_SCH_PRIO NET_CLS_ACT"),
    ("struct tc_action_ops", "NET_SCH_INGRESS NET_CLS_MATCHALL"),
    ("->xdo_dev_", "NETDEVSIM INET_ESP_OFFLOAD"),
    ("<net/devlink.h>", "NETDEVSIM"),
    ("ARPHRD_CAN", "CAN_DEV CAN_VCAN CAN_VXCAN CAN_RAW"),
    ("->type->output", IPSEC),
    ("nft_register_expr", NFTABLES),
    ("nf_ct_get(", "NF_CONNTRACK"),
];
const IPSEC: &str = "XFRM_USER INET_ESP INET_AH INET_IPCOMP INET6_ESP INET6_AH INET6_IPCOMP \
    CRYPTO_AES CRYPTO_CBC CRYPTO_GCM CRYPTO_HMAC CRYPTO_SHA1 CRYPTO_SHA256";
const NFTABLES: &str = "NF_TABLES_INET NF_TABLES_NETDEV NETFILTER_INGRESS NETFILTER_EGRESS \
    NF_FLOW_TABLE NF_FLOW_TABLE_INET NFT_CT NFT_LIMIT NFT_QUOTA";

/// Matches a test of a Kconfig option in C, such as `#ifdef CONFIG_X` or `IS_ENABLED(CONFIG_X)`.
static CONDITION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?:ifdef\s+|defined\s*\(?|IS_(?:ENABLED|BUILTIN|REACHABLE)\()CONFIG_(\w+)")
        .expect("valid")
});

/// Whether `path` is network code, whose test programs run with network devices set up.
pub fn is_network(path: &str) -> bool {
    NETWORK_DIRECTORIES.iter().any(|directory| is_under(path, directory))
}

/// For the directory `fs/NAME` and the paths under it, that directory.
pub fn file_system_directory(path: &str) -> Option<&str> {
    let name = path.strip_prefix("fs/")?.split('/').next().filter(|it| !it.ends_with(".c"))?;
    Some(&path[.."fs/".len() + name.len()])
}

/// The options that make more of the C file at `path` reachable. `code` is the file's text.
pub(crate) fn options(path: &str, code: &str, kconfig: &Kconfig) -> Vec<String> {
    let (is_network, file_system) = (is_network(path), file_system_directory(path));
    let facilities = FACILITIES.iter().chain(NETWORK_FACILITIES.iter().filter(|_| is_network));
    let facilities =
        facilities.chain(FILE_SYSTEM_FACILITIES.iter().filter(|_| file_system.is_some()));
    let lists = facilities.filter(|(marker, _)| code.contains(marker)).map(|(_, options)| *options);
    let listed = lists.chain(is_network.then_some(NETWORK)).flat_map(str::split_whitespace);

    // Enable only the features declared under `net/`, or in the file system's own directory.
    // Debugging options mostly add messages, and DAX or a driver is useless without hardware.
    let home = file_system.or(is_network.then_some("net"));
    let is_feature = |name: &&str| {
        let symbol = kconfig.symbols.get(*name).zip(home);
        symbol.is_some_and(|(it, home)| {
            it.prompt.is_some() && !it.is_choice && is_under(&it.file, home)
        }) && !["DEBUG", "DBG", "TEST", "DAX"].iter().any(|word| name.contains(word))
    };
    let conditions = CONDITION.captures_iter(code).filter_map(|it| Some(it.get(1)?.as_str()));
    let features = conditions.filter(is_feature);
    listed.chain(features).map(str::to_owned).collect()
}

#[cfg(test)]
mod tests {
    use abaci_process::Arch;

    use super::*;

    #[test]
    fn network_code_gets_virtual_devices_and_the_features_that_it_tests_for() {
        let file = |path: &str| {
            Some(match path {
                "Kconfig" => "config RADIO\n\tbool \"R\"\nsource \"net/Kconfig\"\n".to_owned(),
                _ => "config MARKS\n\tbool \"M\"\nconfig MARKS_DEBUG\n\tbool \"D\"\n".to_owned(),
            })
        };
        let kconfig = Kconfig::read(Arch::X86_64, &file);
        let code = "#ifdef CONFIG_MARKS\n#if IS_ENABLED(CONFIG_RADIO) || defined(CONFIG_MARKS_DEBUG)\n\
                    dev->ethtool_ops->get_link(dev);";
        let has = |path, option: &str| options(path, code, &kconfig).contains(&option.to_owned());
        let names = ["VETH", "NETDEVSIM", "MARKS", "RADIO", "MARKS_DEBUG"];
        assert_eq!(names.map(|it| has("net/a/b.c", it)), [true, true, true, false, false]);
        assert_eq!(names.map(|it| has("fs/b.c", it)), [false; 5]);
    }

    #[test]
    fn a_file_system_gets_loop_devices_and_its_own_features_but_not_other_file_systems() {
        let file = |path: &str| {
            Some(match path {
                "Kconfig" => {
                    "config OTHER_FS\n\tbool \"O\"\nsource \"fs/our/Kconfig\"\n".to_owned()
                }
                _ => "config OUR_ACL\n\tbool \"A\"\n".to_owned(),
            })
        };
        let code = "#if defined(CONFIG_OUR_ACL) && !defined(CONFIG_OTHER_FS)\n#ifdef CONFIG_QUOTA\n\
                    register_filesystem(&our);";
        let found = options("fs/our/super.c", code, &Kconfig::read(Arch::X86_64, &file));
        let has =
            ["BLK_DEV_LOOP", "QUOTA", "OUR_ACL", "OTHER_FS"].map(|it| found.contains(&it.into()));
        assert_eq!(has, [true, true, true, false]);
    }
}
