//! Derives the instructions that call each BPF helper from its `bpf_func_proto` table.

use crate::{source::Definition, types::Writer};

/// Parts of a helper's name, each with the kind of map that such a helper takes.
const MAPS: [(&str, &str); 6] = [
    ("ringbuf", "fd_bpf_ring"),
    ("tail_call", "fd_bpf_program_array"),
    ("map_push", "fd_bpf_queue"),
    ("map_pop", "fd_bpf_queue"),
    ("map_peek", "fd_bpf_queue"),
    ("_elem", "fd_bpf_table"),
];

/// Parts of an argument type's name, each with the template that loads a register with such a
/// value. The first match wins.
const ARGUMENTS: [(&str, &str); 10] = [
    ("ARG_ANYTHING", "bpf_pass_number"),
    ("_SIZE_MEM", "bpf_pass_memory"),
    ("_SIZE", "bpf_pass_size"),
    ("TO_CTX", "bpf_pass_context"),
    ("TO_MAP_", "bpf_pass_memory"),
    ("TO_MEM", "bpf_pass_memory"),
    ("TO_UNINIT_", "bpf_pass_memory"),
    ("TO_INT", "bpf_pass_memory"),
    ("TO_LONG", "bpf_pass_memory"),
    ("TO_CONST_STR", "bpf_pass_global"),
];

/// The instructions that load `register` with an argument of the type `ty`. Returns `None` for a
/// type whose value must come from another helper.
fn argument(helper: &str, register: usize, ty: &str) -> Option<String> {
    if ty.contains("CONST_MAP_PTR") {
        let map = MAPS.iter().find(|it| helper.contains(it.0)).map_or("fd_bpf_map", |it| it.1);
        return Some(format!("bpf_pass_map[{register}, {map}]"));
    }
    let (_, template) = ARGUMENTS.iter().find(|it| ty.contains(it.0))?;
    Some(format!("{template}[{register}]"))
}

/// The instructions that keep a result of the type `ty`. Returns `None` for a result that the
/// program would have to release.
fn result(ty: &str) -> Option<&'static str> {
    match ty {
        "RET_INTEGER" => Some("bpf_move[7, 0]"),
        "RET_VOID" => Some("void"),
        _ => ty.contains("TO_MAP_VALUE").then_some("bpf_keep_memory"),
    }
}

/// Declares the call of one helper, and returns the helper's name and the declared type.
fn call<'a>(table: &'a Definition, writer: &mut Writer<'_>) -> Option<(&'a str, String)> {
    let name = table.name.strip_prefix("bpf_")?.strip_suffix("_proto")?;
    let id = writer.constant(table.unit, &format!("BPF_FUNC_{name}"))?;
    let types = (1..=5).map_while(|at| Some((at, table.member(&format!("arg{at}_type"))?)));
    let arguments = types.map(|(at, ty)| Some((format!("r{at}"), argument(name, at, ty)?)));
    let mut fields = arguments.collect::<Option<Vec<_>>>()?;
    fields.push(("call".into(), format!("bpf_call[{id}]")));
    fields.push(("result".into(), result(table.member("ret_type")?)?.into()));
    let fields = Vec::from_iter(fields.iter().map(|(name, ty)| (&**name, &**ty)));
    Some((name, writer.fixed_record(&format!("bpf_call_{name}"), &fields)))
}

/// Declares the union `bpf_helper`, which `instructions.txt` uses.
pub(super) fn declare(writer: &mut Writer<'_>) {
    let tables = writer.source.tables("struct bpf_func_proto");
    let mut calls = Vec::from_iter(tables.filter_map(|table| call(table, writer)));
    calls.sort();
    calls.dedup_by_key(|(name, _)| *name);
    // Many helpers are defined outside the target, so their arguments have to be guessed.
    calls.push(("unknown", "bpf_call_unknown".into()));
    let options = Vec::from_iter(calls.iter().map(|(name, ty)| (*name, &**ty)));
    writer.one_of("bpf_helper", &options);
}
