//! `vivarium wit`.

use std::process::ExitCode;

use anyhow::Result;

use crate::show;

pub async fn run() -> Result<ExitCode> {
    show::print(&vivarium_package::sdk::wit()).await?;
    Ok(ExitCode::SUCCESS)
}
