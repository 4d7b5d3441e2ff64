//! Writes scripts as a C program that needs nothing but libc.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    CORRUPT_DISK, Call, CallProperties, Part, Script, Store, Value,
    image::{COMMON, INTERRUPT_US, memory_layout},
    library,
};

/// C code that starts a call on a new thread and returns as the call begins. The array holds the
/// syscall number, six arguments, the repeat count, the delay, and the function of a pseudo-syscall
/// or zero.
const RACE: &str = "static volatile int started, is_ending;
static pthread_t racers[64];
static int racer_count;

static void *racer(void *argument)
{
	long a[10];

	memcpy(a, argument, sizeof(a));
	pin(1, 63);
	started = 1;
	for (long time = 0; time <= a[7] && !(time && is_ending); time++) {
		delay(a[8]);
		if (a[9])
			((long (*)(const uint64_t *))a[9])((uint64_t *)a + 1);
		else
			syscall(a[0], a[1], a[2], a[3], a[4], a[5], a[6]);
	}
	return NULL;
}

static void race(long *call)
{
	started = 0;
	if (racer_count == 64 || pthread_create(racers + racer_count, NULL, racer, call))
		return;
	racer_count++;
	while (!started)
		sched_yield();
}

static void finish_races(void)
{
	is_ending = 1;
	for (uint64_t since = microseconds(); racer_count; sched_yield()) {
		if (!pthread_tryjoin_np(racers[racer_count - 1], NULL)) {
			racer_count--;
		} else if (microseconds() - since > 2000) {
			pthread_kill(racers[racer_count - 1], SIGALRM);
			since = microseconds();
		}
	}
	is_ending = 0;
}
";
/// For how many seconds a reproducer with a race repeats its calls, because the first try seldom
/// hits the race.
const RACE_SECONDS: u32 = 5;

/// Returns a C program that runs `scripts` in order, as the executor does.
pub fn c_source(title: &str, scripts: &[Script]) -> String {
    let calls = || scripts.iter().flat_map(|script| &script.calls);
    let mut lines = vec![
        format!("// {}", sanitised(title, " :-,")),
        "// It crashes the kernel: run it only in a virtual machine. Build it with gcc -static."
            .into(),
    ];
    let races = calls().any(|it| it.properties.races);
    let has_rings = calls().any(|it| it.pseudo_function().is_some_and(|it| it.starts_with("ring")));
    let world = scripts.last().map(|script| script.world.clone()).unwrap_or_default();
    let each = |table| world.functions(table).into_iter().map(|it| format!("\t{it}();"));
    let setup: String = each(&Part::SETUP).map(|line| line + "\n").collect();
    lines.extend([COMMON.into(), memory_layout()]);
    let head = lines.len();
    lines.extend(races.then(|| RACE.into()));
    let system_calls = calls().filter(|call| call.pseudo_function().is_none());
    let numbers: BTreeMap<_, _> =
        system_calls.map(|call| (sanitised(call.system_call(), ""), call.number)).collect();
    for (name, number) in numbers {
        lines.push(format!("#ifndef __NR_{name}\n#define __NR_{name} {number}\n#endif"));
    }
    lines.push(format!(
        "\nstatic void interrupt(int signal)\n{{\n\t(void)signal;\n}}\n\nint main(void)\n{{\n\
         \t// The timer ends a call that blocks.\n\
         \tstruct sigaction action = {{ .sa_handler = interrupt }};\n\
         \tstruct itimerval timer = {{ {{ 0, {INTERRUPT_US} }}, {{ 0, {INTERRUPT_US} }} }};\n\n\
         {setup}\tsigaction(SIGALRM, &action, NULL);\n\tsetitimer(ITIMER_REAL, &timer, NULL);\n\
         \tsignal(SIGPIPE, SIG_IGN);\n\
         \tmmap((void *)DATA, DATA_SIZE + MAPS_SIZE, PROT_READ | PROT_WRITE,\n\
         \t     MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);"
    ));
    let (mut declared, body) = (0, lines.len());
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
        lines.extend(script.captures().then(|| "\tstart_capture();".into()));
        lines.extend(script.calls.iter().flat_map(|call| statements(call, &names)));
        lines.extend(races.then(|| "\tfinish_races();".into()));
        lines.push("\n\tfor (int fd = 3; fd < 64; fd++)\n\t\tclose(fd);".into());
        lines.extend(has_rings.then(|| "\tunmap_rings();".into()));
        lines.extend(script.captures().then(|| "\tstop_capture();".into()));
        lines.extend(each(&Part::RESETS));
    }
    if races {
        let round = lines.split_off(body).join("\n").replace("\n\t", "\n\t\t");
        lines.push(format!(
            "\n\tpin(0, 0);\n\tfor (uint64_t end = microseconds() + {RACE_SECONDS} * 1000000; \
             microseconds() < end;) {{{round}\n\t}}"
        ));
    }
    lines.push("\treturn 0;\n}\n".into());
    let own = lines.split_off(head).join("\n");
    format!("{}\n{}{own}", lines.join("\n"), library::needed_by(&own))
}

/// Whether a program that [`c_source`] wrote corrupts a disk image.
pub fn corrupts_disk(source: &[u8]) -> bool {
    String::from_utf8_lossy(source).contains(&format!("\t// {CORRUPT_DISK}"))
}

fn statements(call: &Call, slots: &BTreeMap<u32, String>) -> Vec<String> {
    let value = |value: &Value| match value {
        Value::Constant(constant) => format!("{constant:#x}ul"),
        Value::Slot(slot) => slots[slot].clone(),
    };
    let at = |address: u64, size: u8| format!("*(uint{}_t *){address:#x}", size * 8);
    let mut lines = vec![format!("\n\t// {}", sanitised(&call.name, "$"))];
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
    let arguments: Vec<String> = call.arguments.iter().map(value).collect();
    let (number, listed) =
        (format!("__NR_{}", sanitised(call.system_call(), "")), arguments.join(", "));
    let CallProperties { races, repeats, fail_nth, delay_us } = call.properties;
    if races {
        let function = call.pseudo_function();
        let first = if function.is_some() { "0".into() } else { number };
        let words = [&[first], &arguments[..]].concat().join(", ");
        let last = function.map_or(String::new(), |function| format!(", (long){function}"));
        lines.push(format!("\trace((long[10]){{ {words}, [7] = {repeats}, {delay_us}{last} }});"));
        return lines;
    }
    let invocation = match call.pseudo_function() {
        Some(function) => format!("{function}((uint64_t[6]){{ {listed} }})"),
        None => format!("syscall({})", [&[number], &arguments[..]].concat().join(", ")),
    };
    let invocation = match delay_us {
        0 => invocation,
        _ => format!("(delay({delay_us}), {invocation})"),
    };
    lines.extend((fail_nth > 0).then(|| format!("\tfail_nth({fail_nth});")));
    if repeats > 0 {
        lines.push(format!("\tfor (int time = 0; time < {repeats}; time++)\n\t\t{invocation};"));
    }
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
    lines.extend((fail_nth > 0).then(|| "\tfail_nth(0);".into()));
    lines
}

/// Replaces each character that could break out of a C comment or identifier with `_`.
fn sanitised(text: &str, allowed: &str) -> String {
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
    use abaci_process::{Arch, Cancel, run};

    use super::*;
    use crate::{DATA, Load, World, image, pseudo_call, script::PSEUDO_CALLS};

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
        let properties = CallProperties { races: true, repeats: 3, fail_nth: 0, delay_us: 9 };
        let racing = Call { properties, ..using.clone() };
        let failing = Call {
            number: pseudo_call("syz_open_dev", 3).unwrap(),
            properties: CallProperties { fail_nth: 2, delay_us: 5, ..CallProperties::default() },
            ..using.clone()
        };
        let script = Script { calls: vec![open, using, racing, failing], ..Script::default() };
        let source = c_source("panic: \\\n#error */", &[script.clone(), script]);
        assert!(source.contains("syscall(__NR_new_call, r2);"), "{source}");
        image::reproducer(Arch::X86_64, source.as_bytes(), &Cancel::default()).unwrap().unwrap();
    }

    #[test]
    fn each_world_part_and_pseudo_call_compiles_without_the_others() {
        let compiled = |script: Script| {
            let source = c_source("title", &[script]);
            let checked = "#pragma GCC diagnostic error \"-Wimplicit-function-declaration\"\n";
            let mut gcc = std::process::Command::new("gcc");
            let text = [checked, &source].concat();
            let output =
                run(gcc.args(["-fsyntax-only", "-xc", "-"]), text.as_bytes(), &Cancel::default());
            assert_eq!(output.unwrap().stderr, "", "{source}");
            source
        };
        for (part, function) in Part::SETUP.into_iter().chain(Part::RESETS) {
            let source = compiled(Script { world: World([part].into()), ..Script::default() });
            let has = |(_, name): &&(Part, &str)| source.contains(name);
            let all = Part::SETUP.iter().chain(&Part::RESETS);
            assert_eq!(Vec::from_iter(all.filter(has)), [&(part, function)]);
        }
        for (name, arguments, function) in PSEUDO_CALLS {
            let call = Call {
                number: pseudo_call(name, arguments).unwrap(),
                arguments: vec![Value::Constant(0); arguments],
                ..Call::default()
            };
            let racing = Call {
                properties: CallProperties { races: true, ..CallProperties::default() },
                ..call.clone()
            };
            let source = compiled(Script { calls: vec![call, racing], ..Script::default() });
            assert_eq!(
                source.contains("ring_count"),
                function.starts_with("ring") || function.starts_with("copy")
            );
        }
    }
}
