//! Puts an image on one engine with the `docker` program, by pulling or building it.

use super::agent_image::{self, BaseImage};
use super::client::RequireSuccess;
use super::engine::Engine;
use super::{image_store, platform, snap};
use crate::diagnostic::{Error, ErrorContext, Result};
use crate::files::FileSet;
use crate::model::{Cancel, Observer, ProgressEvent, Span};
use crate::runtime::image_names::{build_options, built_tag};
use crate::stack::{BUILD_TIMEOUT_KEY, ComposeService};

/// How long it may take to pull, build, push or copy one image.
pub const IMAGE_TIMEOUT: Span = Span::seconds(3600);

/// What a step of a build prints when its program is for an architecture that the engine cannot run.
const FOREIGN_PROGRAM_MESSAGE: &str = "exec format error";

/// Pulls and builds images on `engine`, telling `observer` of each.
pub struct ImageBuilder<'a> {
    pub engine: &'a Engine,
    pub observer: &'a dyn Observer,
    pub cancel: &'a Cancel,
}

impl ImageBuilder<'_> {
    /// Builds the service's image as `tag` if the service has a `build` key, and otherwise pulls `tag`.
    pub fn pull_or_build(&self, service: ComposeService, tag: &str, templates: &FileSet) -> Result<()> {
        match service.build_context() {
            Some(context) => self.build(service, tag, templates, &context),
            None => self.pull(service, tag),
        }
    }

    /// Builds the image `tag` by running the shell command `install` as root on top of the image `base_id`,
    /// which is that of `service`.
    pub fn install_agent(&self, service: ComposeService, base_id: &str, install: &str, tag: &str) -> Result<()> {
        self.report(&format!("installing the agent with `{}`; this happens once", install.trim()));
        // A Dockerfile cannot name an image by its id.
        let base_tag = built_tag(base_id)?;
        self.engine.docker(["tag", base_id, &base_tag]).run_to("name the workspace's image")?;
        let base_user = self
            .engine
            .docker(["image", "inspect", "--format", "{{or (index .Config \"User\") \"0\"}}", base_id])
            .run_to("inspect the workspace's image")?;

        let base = BaseImage { tag: &base_tag, user: &base_user };
        let dockerfile = agent_image::dockerfile(self.engine, &base, install, self.cancel);
        let mut build = self.engine.docker(["build", "--tag", tag]);
        if let Some(platform) = service.text("platform") {
            build = build.arg(format!("--platform={platform}"));
        }
        let build = build.arg("-").input_text(&dockerfile)?.timeout(IMAGE_TIMEOUT).cancel_on(self.cancel);
        build.run_to("install the agent in the workspace's image").map_err(|error| {
            let usual_hint =
                "check that the image has the installer, such as npm, and that the engine can reach its package registry";
            match self.describe_wrong_base(service, base_id) {
                Some(remedy) => self.explain(error, &format!("{remedy}; failing that, {usual_hint}")),
                None => self.explain(error, usual_hint),
            }
        })?;
        Ok(())
    }

    /// Says what to do if the image `base_id` is not for the service's `platform`, so that no build can start from it.
    fn describe_wrong_base(&self, service: ComposeService, base_id: &str) -> Option<String> {
        let wanted = service.text("platform")?;
        let actual = platform::image_architecture(self.engine, base_id)?;
        if platform::architecture_in(&wanted)? == actual {
            return None;
        }
        let image = service.text("image")?;
        Some(format!("the engine's {image} is for {actual}, so run `docker pull --platform {wanted} {image}`"))
    }

    fn pull(&self, service: ComposeService, tag: &str) -> Result<()> {
        self.report(&format!("pulling {tag}"));
        let mut pull = self.engine.docker(["pull", "--quiet"]);
        if let Some(platform) = service.text("platform") {
            pull = pull.arg(format!("--platform={platform}"));
        }
        let pull = pull.args(["--", tag]).timeout(IMAGE_TIMEOUT).cancel_on(self.cancel);
        pull.run_to(format!("find or pull the image {tag} for `{}`", service.name))
            .map_err(|error| self.explain(error, "check its name, or `docker load` or `docker login` first"))?;
        Ok(())
    }

    /// Builds from the folder `context` of `templates`, which is written to a temporary folder for the purpose.
    fn build(&self, service: ComposeService, tag: &str, templates: &FileSet, context: &str) -> Result<()> {
        self.report(&format!("building the image for `{}` from templates/{context}; this happens once", service.name));
        let folder = tempfile::tempdir().doing("create a temporary folder")?;
        templates.folder(context).write_to(folder.path())?;

        // Compose gives a Dockerfile's path from the context, but `docker build` takes it from the current folder.
        let options = build_options(service).into_iter().map(|option| match option.strip_prefix("--file=") {
            Some(file) => format!("--file={}", folder.path().join(file).display()),
            None => option,
        });
        let build = self.engine.docker(["build", "--tag", tag]).args(options).arg(folder.path());
        let timeout = service.text(BUILD_TIMEOUT_KEY).and_then(|text| text.parse().ok()).unwrap_or(IMAGE_TIMEOUT);
        let build = build.timeout(timeout).cancel_on(self.cancel);
        build.run_to(format!("build the image from templates/{context}")).map_err(|error| {
            let hint = "check its Dockerfile, and that the engine can reach what it downloads";
            snap::temporary_folder_error().unwrap_or_else(|| self.explain(error, hint))
        })?;
        Ok(())
    }

    /// Gives a failed pull or build its hint, which is `usual_hint` unless the engine's output shows another cause.
    fn explain(&self, error: Error, usual_hint: &str) -> Error {
        let hint = if error.to_string().contains(FOREIGN_PROGRAM_MESSAGE) {
            "the engine cannot run programs of that image's architecture; install QEMU's binfmt handlers on its \
             machine, or build on an engine of that architecture"
        } else {
            usual_hint
        };
        image_store::explain_full_disk(error.into_bad_input().hint(hint), self.engine)
    }

    fn report(&self, text: &str) {
        self.observer.observe(ProgressEvent::Note(text));
    }
}
