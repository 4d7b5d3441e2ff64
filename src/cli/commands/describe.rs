//! `abaci describe`

use abaci_messages::message;
use std::{
    fs,
    path::{Path, PathBuf},
};

use abaci_actors::{convert, resolve_target};
use abaci_csource::Source;
use abaci_kbuild::{KernelSpec, PreparedTree};
use abaci_process::{Arch, Cancel};
use abaci_rules::intent::sentence::Subject;
use abaci_syzkaller::{Installation, Presence};
use abaci_syzlang::{Export, Library};

use crate::{
    cli::{home::Home, request::PlatformFlags},
    error::{Error, Result},
    input::TreeFlags,
    output,
};

#[derive(clap::Args)]
pub struct Describe {
    /// A directory or a C file of the tree, or a name for one
    path: String,
    /// The kernel tree; it is only read, and needs no git or .config
    #[arg(long, value_name = "DIR")]
    source: PathBuf,
    /// Also save the descriptions here, in the form that syzkaller's sys/linux takes
    #[arg(long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// A .config or defconfig to start from
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    platform: PlatformFlags,
}

impl Describe {
    pub fn run(self, home: &Home) -> Result<()> {
        let (host, options, cancel) = (home.host()?, self.platform.options(), Cancel::default());
        let platform = convert::platform(
            options.arch.unwrap_or_default(),
            options.compiler.unwrap_or_default(),
        );
        let source = Source::of_directory(&self.source, platform.arch, &cancel)?;
        let resolved =
            resolve_target(&source, &[Subject::named(&self.relative_path())], None, None)?;
        let target = resolved
            .map_err(|question| {
                // This command has no sentence and no --target, which the usual cure speaks of.
                let cure = match question.candidates.is_empty() {
                    true => question.cure(),
                    false => {
                        message!(cli_describe_choose_path, candidates = question.candidate_lines())
                    }
                };
                Error::failed(question.text, cure)
            })?
            .target;
        let base = TreeFlags { config: self.config.clone(), ..TreeFlags::default() }.config()?;
        let (base, options) = (base.as_deref().map(String::from_utf8_lossy), target.all_options());
        let wanted = KernelSpec {
            base: base.as_deref(),
            options: &options,
            coverage: &target.paths,
            platform,
            ..KernelSpec::default()
        };
        home.create()?;
        output::note("Configuring the tree and preparing its headers");
        let prepared = PreparedTree::new(&self.source, &home.cache, &wanted, &cancel)?;
        let syzlang = abaci_describe::describe(
            &prepared.source,
            &prepared.objects,
            &target.paths,
            &cancel,
            &|step| output::note(&output::sentence(&step)),
        )?;
        let syzlang = syzlang.map_err(|nothing| {
            Error::failed(nothing.text(), "name code that has a device node, a debugfs, proc or sysfs file, a socket or a system call")
        })?;
        output::line(syzlang.trim_end())?;

        let Ok(library) = Library::parse(&syzlang) else { return Ok(()) };
        let export = library.export(&target.paths[0], platform.arch);
        let directory = self.output.unwrap_or_else(|| home.results().join("syzkaller"));
        save(&export, &directory)?;
        let saved = directory.join(&export.file_name);
        output::note(&advice(&export, &saved, host.syzkaller.as_ref(), platform.arch));
        Ok(())
    }

    /// The path relative to the top of the tree. A shell completes it relative to the working
    /// directory instead.
    fn relative_path(&self) -> String {
        let real = |path: &Path| fs::canonicalize(path).ok();
        let inside = real(self.path.as_ref()).zip(real(&self.source)).filter(|_| {
            Path::new(&self.path).is_absolute() || !self.source.join(&self.path).exists()
        });
        let inside =
            inside.and_then(|(path, top)| Some(path.strip_prefix(top).ok()?.to_str()?.to_owned()));
        inside.unwrap_or(self.path.clone())
    }
}

fn save(export: &Export, directory: &Path) -> Result<()> {
    fs::create_dir_all(directory).map_err(abaci_process::Error::file(directory))?;
    for (ending, text) in [("", &export.descriptions), (".const", &export.constants)] {
        let path = directory.join(format!("{}{ending}", export.file_name));
        fs::write(&path, text).map_err(abaci_process::Error::file(&path))?;
    }
    Ok(())
}

fn advice(
    export: &Export,
    saved: &Path,
    installation: Option<&Installation>,
    arch: Arch,
) -> String {
    let presence = installation.and_then(|it| it.presence(export, arch).ok());
    let place = installation
        .map_or("sys/linux in its checkout".into(), |it| it.descriptions().display().to_string());
    let next = match presence {
        Some(Presence::Built) => format!("syzkaller has them, in {place}."),
        Some(Presence::Unbuilt) => {
            format!("They are in {place}; build syzkaller again to use them.")
        }
        _ => format!("To use them, copy both to {place}, and build syzkaller again."),
    };
    format!("Saved for syzkaller as {} and its .const. {next}", saved.display())
}
