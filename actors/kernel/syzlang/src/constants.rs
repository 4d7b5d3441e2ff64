//! The values of syzlang's constants: literals, and the `.const` files of a syzkaller checkout.

use abaci_process::Arch;

/// Parses a decimal, hexadecimal or character literal.
pub fn literal(text: &str) -> Option<u64> {
    if let [b'\'', character, b'\''] = text.as_bytes() {
        return Some(u64::from(*character));
    }
    let (is_negative, digits) = text.strip_prefix('-').map_or((false, text), |rest| (true, rest));
    let value = match digits.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok()?,
        None => digits.parse().ok()?,
    };
    Some(if is_negative { value.wrapping_neg() } else { value })
}

/// Returns the constants that a `.const` file defines for `arch`. A line looks like `NAME = 1,
/// arm:arm64:2`, and `???` means that the constant has no value.
pub(super) fn parse_const_file(text: &str, arch: Arch) -> Vec<(String, u64)> {
    let (arch, mut constants) = (arch.debian_name(), Vec::new());
    for (name, values) in text.lines().filter_map(|line| line.split_once('=')) {
        let name = name.trim_start_matches('\u{feff}').trim();
        let mut values = values.split(',').map(str::trim);
        if name == "arches" && values.all(|listed| listed != arch) {
            return Vec::new();
        }
        let own = values.clone().find(|value| value.split(':').any(|part| part == arch));
        let value = own.or(values.find(|value| !value.contains(':')));
        let value = value.and_then(|value| literal(value.rsplit(':').next()?));
        constants
            .extend(value.filter(|_| !name.starts_with('#')).map(|value| (name.into(), value)));
    }
    constants
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_architecture_has_its_own_values() {
        let text = "# A = 9\r\narches = amd64, arm64\r\nA = 1, arm:arm64:2\r\nB = 3, arm64:???\r\nC = amd64:4\r\n";
        let of = |text, arch| format!("{:?}", parse_const_file(text, arch));
        assert_eq!(of(text, Arch::X86_64), r#"[("A", 1), ("B", 3), ("C", 4)]"#);
        assert_eq!(of(text, Arch::Arm64), r#"[("A", 2)]"#);
        assert_eq!(of("arches = amd64\nA = 1", Arch::Arm64), "[]");
    }
}
