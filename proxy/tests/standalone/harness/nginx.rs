use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::process::{Child, Command};

use tempfile::TempDir;

use super::{eventually, free_address};

/// nginx, serving the files of a folder.
pub struct Nginx {
    pub address: SocketAddr,
    pub root: TempDir,
    process: Child,
}

impl Nginx {
    /// Starts nginx with `directives` in its `server` block.
    pub fn start(directives: &str) -> Self {
        let address = free_address();
        let root = TempDir::new().unwrap();
        let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|name| format!("{name}_temp_path .;"))
            .concat();
        let config = format!(
            "daemon off; master_process off; pid nginx.pid; events {{ worker_connections 5000; }}
             http {{ access_log off; {folders} server {{ listen {address}; root .; \
             {directives} }} }}"
        );
        fs::write(root.path().join("nginx.conf"), config).unwrap();
        let start = |program| {
            Command::new(program)
                .args(["-c", "nginx.conf", "-e", "stderr", "-p"])
                .arg(root.path())
                .spawn()
        };
        let process = start("nginx")
            .or_else(|_| start("/usr/sbin/nginx"))
            .expect("nginx is needed: `make check` installs it");
        let nginx = Self {
            address,
            root,
            process,
        };
        // nginx writes this file once all of its sockets listen, including those in `directives`.
        let pid_file = nginx.root.path().join("nginx.pid");
        eventually("nginx listens", || {
            pid_file.exists() && TcpStream::connect(address).is_ok()
        });
        nginx
    }
}

impl Drop for Nginx {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
