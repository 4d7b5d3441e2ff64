//! Writes scripts as a C program that needs nothing but libc.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Call, DATA, DATA_SIZE, Script, Store, Value, image::INTERRUPT_US};

const INCLUDES: [&str; 7] =
    ["signal.h", "stdint.h", "string.h", "sys/mman.h", "sys/syscall.h", "sys/time.h", "unistd.h"];

/// A program that runs `scripts` in order, as the executor does.
pub fn c_source(title: &str, scripts: &[Script]) -> String {
    let calls = || scripts.iter().flat_map(|script| &script.calls);
    let mut lines = vec![
        format!("// {}", plain(title, " :-,")),
        "// It crashes the kernel: run it only in a virtual machine. Build it with gcc -static."
            .into(),
    ];
    lines.extend(INCLUDES.map(|header| format!("#include <{header}>")));
    lines.push(String::new());
    let numbers: BTreeMap<_, _> =
        calls().map(|call| (plain(call.system_call(), ""), call.number)).collect();
    for (name, number) in numbers {
        lines.push(format!("#ifndef __NR_{name}\n#define __NR_{name} {number}\n#endif"));
    }
    lines.push(format!(
        "\nstatic void interrupt(int signal)\n{{\n\t(void)signal;\n}}\n\nint main(void)\n{{\n\
         \t// The timer ends a call that blocks.\n\
         \tstruct sigaction action = {{ .sa_handler = interrupt }};\n\
         \tstruct itimerval timer = {{ {{ 0, {INTERRUPT_US} }}, {{ 0, {INTERRUPT_US} }} }};\n\n\
         \tsigaction(SIGALRM, &action, NULL);\n\tsetitimer(ITIMER_REAL, &timer, NULL);\n\
         \tsignal(SIGPIPE, SIG_IGN);\n\
         \tmmap((void *){DATA:#x}, {DATA_SIZE:#x}, PROT_READ | PROT_WRITE,\n\
         \t     MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);"
    ));
    let mut declared = 0;
    for script in scripts {
        let used: BTreeSet<u32> = script.calls.iter().flat_map(Call::inputs).collect();
        let names: BTreeMap<u32, String> = used
            .into_iter()
            .zip(declared..)
            .map(|(slot, number)| (slot, format!("r{number}")))
            .collect();
        declared += names.len();
        lines.push(String::new());
        lines.extend(names.values().map(|name| format!("\tuint64_t {name} = -1;")));
        lines.extend(script.calls.iter().flat_map(|call| statements(call, &names)));
        lines.push("\n\tfor (int fd = 3; fd < 64; fd++)\n\t\tclose(fd);".into());
    }
    lines.push("\treturn 0;\n}\n".into());
    lines.join("\n")
}

fn statements(call: &Call, slots: &BTreeMap<u32, String>) -> Vec<String> {
    let value = |value: &Value| match value {
        Value::Constant(constant) => format!("{constant:#x}ul"),
        Value::Slot(slot) => slots[slot].clone(),
    };
    let at = |address: u64, size: u8| format!("*(uint{}_t *){address:#x}", size * 8);
    let mut lines = vec![format!("\n\t// {}", plain(&call.name, "$"))];
    if call.size > 0 {
        lines.push(format!("\tmemset((void *){:#x}, 0, {});", call.address, call.size));
    }
    lines.extend(call.stores.iter().map(|store| match store {
        Store::Integer { address, size, value: it } => {
            format!("\t{} = {};", at(*address, *size), value(it))
        }
        Store::Bytes { address, bytes } => {
            format!("\tmemcpy((void *){address:#x}, \"{}\", {});", literal(bytes), bytes.len())
        }
    }));
    let arguments: String = call.arguments.iter().map(|it| format!(", {}", value(it))).collect();
    let invocation = format!("syscall(__NR_{}{arguments})", plain(call.system_call(), ""));
    let result = call.result.and_then(|slot| slots.get(&slot));
    let loads = call.loads.iter().filter_map(|load| {
        Some(format!("\t\t{} = {};", slots.get(&load.slot)?, at(load.address, load.size)))
    });
    let loads: Vec<String> = loads.collect();
    let invocation = result.map_or(invocation.clone(), |name| format!("{name} = {invocation}"));
    lines.push(match loads.is_empty() {
        true => format!("\t{invocation};"),
        false => format!("\tif ((long)({invocation}) != -1) {{\n{}\n\t}}", loads.join("\n")),
    });
    lines
}

/// `text` with nothing that could end a comment or an identifier.
fn plain(text: &str, allowed: &str) -> String {
    text.chars()
        .map(|c| if c.is_ascii_alphanumeric() || allowed.contains(c) { c } else { '_' })
        .collect()
}

fn literal(bytes: &[u8]) -> String {
    let escape = |byte: &u8| match byte {
        b'\n' => "\\n".to_owned(),
        b' '..=b'~' if !b"\"\\?".contains(byte) => char::from(*byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    bytes.iter().map(escape).collect()
}

#[cfg(test)]
mod tests {
    use abaci_tree::process::Cancel;

    use super::*;
    use crate::{Load, image};

    #[test]
    fn any_title_and_bytes_give_c_that_compiles() {
        let open = Call {
            name: "openat$x".into(),
            size: 256,
            address: DATA,
            stores: vec![Store::Bytes { address: DATA, bytes: (0..=255).collect() }],
            result: Some(7),
            loads: vec![Load { address: DATA, size: 2, slot: 9 }],
            ..Call::default()
        };
        let stores = vec![Store::Integer { address: DATA, size: 4, value: Value::Slot(9) }];
        let using = Call {
            name: "new_call".into(),
            stores,
            arguments: vec![Value::Slot(7)],
            ..Call::default()
        };
        let script = Script { calls: vec![open, using] };
        let source = c_source("panic: \\\n#error */", &[script.clone(), script]);
        assert!(source.contains("syscall(__NR_new_call, r2);"), "{source}");
        image::with_reproducer(&[], source.as_bytes(), &Cancel::default()).unwrap().unwrap();
    }
}
