//! Makes a private certificate authority, and a server's certificate that it has signed.

use std::process::Command;

/// All three are in PEM.
pub struct Certificate {
    pub authority: String,
    certificate: String,
    key: String,
}

impl Certificate {
    pub fn for_names(names: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let names: Vec<String> = names.iter().map(|name| format!("DNS:{name}")).collect();
        let common = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2";
        for arguments in [
            format!("{common} -subj /CN=authority -keyout authority.key -out authority"),
            format!(
                "{common} -subj /CN=model -CA authority -CAkey authority.key -keyout key -out certificate -addext subjectAltName={}",
                names.join(",")
            ),
        ] {
            let output =
                Command::new("openssl").args(arguments.split(' ')).current_dir(folder.path()).output().unwrap();
            assert!(output.status.success(), "{output:?}");
        }
        let read = |name| std::fs::read_to_string(folder.path().join(name)).unwrap();
        Self { authority: read("authority"), certificate: read("certificate"), key: read("key") }
    }

    /// The flags by which `docker run` gives the certificate to the outside server.
    pub fn docker_flags(&self) -> String {
        format!("-e TLS_KEY='{}' -e TLS_CERTIFICATE='{}'", self.key, self.certificate)
    }
}
