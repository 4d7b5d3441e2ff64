//! Typical values for UAPI structs whose fields must agree with each other, or with a packet,
//! before the kernel acts on them. Random values almost never agree.

use super::{
    dwarf::Record,
    types::{Shape, Writer},
};

const ZERO_BYTE: &str = "const[0, int8]";
const MOSTLY_ZERO_BYTE: &str = "likely_zero[int8, int8]";
const ZERO_WORD: &str = "const[0, int32]";
const ZERO_TIME: &str = "const[0, int64]";
const ALL_BITS: &str = "const[-1, int32]";

/// For each struct, the field types that give its typical values. The named types are in
/// network.txt.
const USUAL: [(&str, &[(&str, &str)]); 11] = [
    (
        "xfrm_selector",
        &[
            ("dport_mask", "const[0, int16]"),
            ("sport_mask", "const[0, int16]"),
            ("prefixlen_d", MOSTLY_ZERO_BYTE),
            ("prefixlen_s", MOSTLY_ZERO_BYTE),
            ("proto", MOSTLY_ZERO_BYTE),
            ("ifindex", ZERO_WORD),
        ],
    ),
    (
        "xfrm_lifetime_cfg",
        &[
            ("soft_add_expires_seconds", ZERO_TIME),
            ("hard_add_expires_seconds", ZERO_TIME),
            ("soft_use_expires_seconds", ZERO_TIME),
            ("hard_use_expires_seconds", ZERO_TIME),
        ],
    ),
    ("xfrm_id", &[("proto", "security_protocol")]),
    ("xfrm_usersa_id", &[("proto", "security_protocol")]),
    (
        "xfrm_usersa_info",
        &[
            ("reqid", "security_request (inout)"),
            ("mode", "security_mode"),
            ("replay_window", "int8[0:32]"),
            ("flags", MOSTLY_ZERO_BYTE),
        ],
    ),
    (
        "xfrm_userpolicy_info",
        &[
            ("index", ZERO_WORD),
            ("dir", "policy_direction"),
            ("action", ZERO_BYTE),
            ("share", ZERO_BYTE),
        ],
    ),
    ("xfrm_userpolicy_id", &[("index", ZERO_WORD), ("dir", "policy_direction")]),
    (
        "xfrm_user_tmpl",
        &[
            ("reqid", "security_request"),
            ("mode", "security_mode"),
            ("aalgos", ALL_BITS),
            ("ealgos", ALL_BITS),
            ("calgos", ALL_BITS),
        ],
    ),
    (
        "xfrm_user_migrate",
        &[("proto", "security_protocol"), ("mode", "security_mode"), ("reqid", "security_request")],
    ),
    ("xfrm_aevent_id", &[("reqid", "security_request")]),
    (
        "tc_mqprio_qopt",
        &[
            ("num_tc", "const[2, int8]"),
            ("prio_tc_map", "array[int8[0:1], 16]"),
            ("hw", ZERO_BYTE),
            ("count", "array[const[1, int16], 16]"),
            ("offset", "first_two_queues"),
        ],
    ),
];

impl Writer<'_> {
    /// Declares a packed struct with these fields. If `record` has typical values, the result is a
    /// union that takes those most of the time.
    pub(super) fn usual_record(
        &mut self,
        record: &Record,
        name: &str,
        fields: &[(String, String)],
    ) -> String {
        let any = self.record(name, Shape::Struct, fields);
        let known = USUAL.iter().find(|it| Some(it.0) == record.name.as_deref());
        let Some((_, usual)) = known.filter(|_| self.is_network) else { return any };
        let field = |(name, ty): &(String, String)| {
            let usual = usual.iter().find(|it| it.0 == name);
            (name.clone(), usual.map_or_else(|| ty.clone(), |it| self.network(it.1)))
        };
        let fields = Vec::from_iter(fields.iter().map(field));
        let usual = self.record(&format!("usual_{name}"), Shape::Struct, &fields);
        let options = [("usual".into(), usual), ("rare_any".into(), any)];
        let size = record.size.next_multiple_of(4);
        let size = if fields.last().is_some_and(|it| it.0 == "rest") { size } else { record.size };
        self.record(&format!("{name}_forms"), Shape::Union(Some(size)), &options)
    }
}
