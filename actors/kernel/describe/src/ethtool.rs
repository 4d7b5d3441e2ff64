//! Describes the commands of `SIOCETHTOOL`. Each command's number is the first word of its struct.

use super::{
    dwarf::CType,
    ioctl::copied_type,
    traffic,
    types::{Shape, Writer},
};

const SIOCETHTOOL: &str = "0x8946";
const SEARCH_DEPTH: usize = 2;

pub(super) fn describe(writer: &mut Writer<'_>) {
    let source = writer.source;
    let Some(entry) = source.find(0, "dev_ethtool") else { return };
    let (fd, names) = (traffic::udp_socket(writer), writer.network("string[device_names, 16]"));
    let functions = source.called(entry.whole(), 1).into_iter().map(|(function, _)| function);
    let cases = functions.flat_map(|it| it.cases.iter().map(move |case| (it, case)));
    // Skip cases that call nothing: an earlier switch on the same commands only checks permissions.
    let served =
        cases.filter(|(_, it)| it.label.starts_with("ETHTOOL_") && !it.code.calls.is_empty());
    for (function, case) in served.filter(|(_, case)| case.is_label) {
        let Some(command) = writer.constant(function.unit, &case.label) else { continue };
        let copied = copied_type(&source.called((function, &case.code), SEARCH_DEPTH), writer);
        let mut fields = vec![("command".to_owned(), format!("const[{command}, int32]"))];
        if let Some(CType::Record(record)) = copied.as_deref() {
            let own = writer.fields(record, &case.label);
            let starts_with_command = own.first().is_some_and(|(name, _)| name == "cmd");
            fields.extend(own.into_iter().skip(1).filter(|_| starts_with_command));
        }
        fields.push(("more".into(), "array[int32, 0:16]".into()));
        let data = format!(
            "ptr[inout, {}]",
            writer.record(&case.label.to_lowercase(), Shape::Struct, &fields)
        );
        let fields = [("name", &*names), ("data", &data), ("rest", "array[const[0, int64], 2]")];
        let request = writer.fixed_record(&format!("{}_request", case.label), &fields);
        let rest = format!("(fd {fd}, command const[{SIOCETHTOOL}], request ptr[in, {request}])");
        writer.call("ioctl", &case.label, rest);
    }
}
