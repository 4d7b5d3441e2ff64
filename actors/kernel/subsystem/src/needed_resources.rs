//! Finds from a target's source what it needs in order to run that a guest may not have.

use std::sync::LazyLock;

use abaci_csource::Source;
use regex::Regex;

/// What a target needs that does not come with its kernel.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct NeededResources {
    /// The names of the file systems that can mount only a disk that is formatted for them.
    pub formatted_disks: Vec<String>,
    /// The C files of the drivers that run only once they have been bound to their device.
    pub hardware: Vec<String>,
}

static BUS_DRIVER: LazyLock<Regex> = LazyLock::new(|| {
    let buses = "pci|usb|usb_serial|i2c|spi|hid|sdio|platform|acpi|amba|serio|phy";
    Regex::new(&format!(r"struct (?:{buses})_driver \w+(?:\[\])? =")).expect("valid")
});
/// Matches code that registers a platform device for its own driver, and so needs no hardware.
static OWN_DEVICE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"platform_(?:device_register|device_alloc|create_bundle)").expect("valid")
});
/// Matches a `file_system_type` table, and captures the file system's name.
static FILE_SYSTEM: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"struct file_system_type \w+ =\s*\{[^}]*\.name\s*=\s*"([^"]+)"[^}]*\}"#)
        .expect("valid")
});

/// Whether the file system `name` is another view of one in `all`: that name, with letters added.
pub fn is_second_view(name: &str, all: &[String]) -> bool {
    let added = |other: &String| name.strip_prefix(other.as_str());
    all.iter().filter_map(added).any(|rest| rest.starts_with(char::is_alphabetic))
}

impl NeededResources {
    pub fn of(source: &Source<'_>, paths: &[String]) -> Self {
        let mut needed = Self::default();
        for file in paths.iter().flat_map(|path| source.c_files_under(path)) {
            needed.add(file, &source.file(file).unwrap_or_default());
        }
        needed
    }

    fn add(&mut self, file: &str, code: &str) {
        let tables = Vec::from_iter(FILE_SYSTEM.captures_iter(code));
        // A file that also has a variant with no disk can be tested through that variant.
        if tables.iter().all(|table| table[0].contains("FS_REQUIRES_DEV")) {
            let names = Vec::from_iter(tables.iter().map(|table| table[1].to_owned()));
            self.formatted_disks
                .extend(names.iter().filter(|it| !is_second_view(it, &names)).cloned());
        }
        if BUS_DRIVER.is_match(code) && !OWN_DEVICE.is_match(code) {
            self.hardware.push(file.into());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_disk_file_systems_and_bus_drivers_need_resources() {
        let driver = "static struct platform_driver knob = { .probe = probe };";
        let table = |name, flags| {
            format!("struct file_system_type it = {{ .name = \"{name}\", .fs_flags = {flags} }};")
        };
        let sources = [
            (
                "disk.c",
                &*["on_diskmeta", "on_disk"].map(|it| table(it, "FS_REQUIRES_DEV")).concat(),
            ),
            ("memory.c", &table("in_memory", "0")),
            ("both.c", &(table("with", "FS_REQUIRES_DEV") + &table("without", "0"))),
            ("card.c", "static struct pci_driver card = { .probe = probe };"),
            ("knob.c", driver),
            ("own.c", &format!("{driver} platform_device_register_simple(name);")),
            ("bus.c", "void bind(struct pci_driver *driver);"),
        ];
        let mut needed = NeededResources::default();
        sources.iter().for_each(|(file, code)| needed.add(file, code));
        assert_eq!(needed.formatted_disks, ["on_disk"]);
        assert_eq!(needed.hardware, ["card.c", "knob.c"]);
    }
}
