use std::{
    sync::atomic::{AtomicU32, Ordering::Relaxed},
    time::Duration,
};

use rmcp::{ServerHandler, ServiceExt as _, tool, tool_handler, tool_router};

#[derive(Default)]
struct Counter(AtomicU32);

#[tool_router]
impl Counter {
    #[tool(description = "Add one")]
    fn increment(&self) -> String {
        (self.0.fetch_add(1, Relaxed) + 1).to_string()
    }

    #[tool(description = "Wait until the count is two")]
    async fn wait_for_two(&self) -> String {
        loop {
            tokio::time::sleep(Duration::from_millis(20)).await;
            if self.0.load(Relaxed) >= 2 {
                return "two".into();
            }
        }
    }
}

#[tool_handler]
impl ServerHandler for Counter {}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    Counter::default()
        .serve(vivarium_stdio::stdio())
        .await?
        .waiting()
        .await?;
    Ok(())
}
