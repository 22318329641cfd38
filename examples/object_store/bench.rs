//! Measures a server through the ordinary client, checksums and disk included.

use std::io::{Write, stdout};
use std::time::Instant;

use crate::client::Client;
use crate::common::{Result, values};
use crate::wire::{CHUNK, Request};

#[derive(clap::Args)]
pub struct Plan {
    /// The size of the large object
    #[arg(long, default_value = "16M", value_parser = values::size)]
    size: usize,
    /// How often to put it and to get it
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// How many small requests of each kind to time
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u32).range(1..))]
    requests: u32,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Plan {
    pub async fn run(&self, client: &Client) -> Result<()> {
        let name = &format!("bench-{:016x}", fastrand::u64(..));
        let data: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(CHUNK).collect();
        let source = |_, chunk: &mut [u8]| {
            chunk.copy_from_slice(&data[..chunk.len()]);
            Ok(())
        };
        let (session, get) = (client.rpc.session().await?, || client.get(name, |_, _, _| Ok(())));
        let request_us = 1e6 * median(self.requests, || client.call(&session, Request::Status)).await?;
        client.put(name, 4096, source).await?;
        let small_get_us = 1e6 * median(self.requests, get).await?;
        let mebibytes = self.size as f64 / f64::from(1 << 20);
        let put = mebibytes / median(self.rounds, || client.put(name, self.size as u64, source)).await?;
        let get = mebibytes / median(self.rounds, get).await?;
        client.delete(name).await?;

        if self.json {
            let json = serde_json::json!({
                "version": 1, "size": self.size, "chunk": CHUNK, "rounds": self.rounds, "requests": self.requests,
                "request_us": request_us, "small_get_us": small_get_us, "put_mib_per_s": put, "get_mib_per_s": get,
            });
            return Ok(writeln!(stdout(), "{json}")?);
        }
        let size = indicatif::BinaryBytes(self.size as u64);
        writeln!(stdout(), "{request_us:10.1} µs     empty request")?;
        writeln!(stdout(), "{small_get_us:10.1} µs     get of 4 KiB")?;
        Ok(writeln!(stdout(), "{put:10.1} MiB/s  put of {size}\n{get:10.1} MiB/s  get of {size}")?)
    }
}

/// In seconds.
async fn median<T, F: Future<Output = Result<T>>>(count: u32, operation: impl Fn() -> F) -> Result<f64> {
    let mut times = Vec::new();
    for _ in 0..count {
        let start = Instant::now();
        operation().await?;
        times.push(start.elapsed());
    }
    times.sort();
    Ok(times[times.len() / 2].as_secs_f64())
}
