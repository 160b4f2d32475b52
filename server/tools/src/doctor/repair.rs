//! Gives up what is damaged, one file or log at a time, each after the user's yes.

use std::io::Write;

use anyhow::{Context, Result};
use prost::Message;
use widecol_client::Reason;
use widecol_proto::inspector::inspector_client::InspectorClient;
use widecol_proto::inspector::{GiveUpFileRequest, GiveUpLogRequest};
use widecol_proto::net::Channel;
use widecol_proto::v1::Region;
use widecol_storage::manifest::StoredFile;

use super::{Doctor, answer};

pub enum Repair {
    File { region: Region, file: Box<StoredFile> },
    Log { node: InspectorClient<Channel>, incarnation: u64, regions: Vec<u64> },
}

impl Doctor {
    pub(super) async fn repair_all(&mut self, agrees_to_all: bool) -> Result<()> {
        for repair in std::mem::take(&mut self.repairs) {
            let subject = match &repair {
                Repair::File { region, file } => format!("what region {} has in {}", region.id, file.name()),
                Repair::Log { incarnation, .. } => format!("the damaged parts of wal/{incarnation}"),
            };
            if !agrees_to_all && !confirm(&format!("Give up {subject}?"))? {
                println!("skipped  {subject}");
                continue;
            }
            self.carry_out(repair).await.with_context(|| format!("cannot give up {subject}"))?;
            println!("repaired gave up {subject}; what there is of it is kept under damaged/ in the storage");
            self.problems -= 1;
        }
        Ok(())
    }

    async fn carry_out(&self, repair: Repair) -> Result<()> {
        match repair {
            Repair::File { region, file } => {
                let request = GiveUpFileRequest { region: region.id, file: file.encode_to_vec().into() };
                answer(self.inspector(&region.server)?.give_up_file(request).await)?;
            }
            Repair::Log { mut node, incarnation, regions } => {
                answer(node.give_up_log(GiveUpLogRequest { incarnation }).await)?;
                // Together, so that they share their readings of the log.
                for outcome in futures::future::join_all(regions.iter().map(|&region| self.admin.assign(region))).await
                {
                    match outcome {
                        Err(error) if error.reason() == Reason::TableDisabled => {}
                        outcome => outcome?,
                    }
                }
            }
        }
        Ok(())
    }
}

fn confirm(question: &str) -> Result<bool> {
    let mut reply = String::new();
    print!("{question} [y/N] ");
    std::io::stdout().flush()?;
    std::io::stdin().read_line(&mut reply)?;
    Ok(matches!(&reply.trim().to_lowercase()[..], "y" | "yes"))
}
