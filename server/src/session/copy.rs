//! `COPY` between the client and a table or a result.

use millrace_planner::statement::{CopyFormat, CopyFrom, CopyOptions};
use millrace_scalar::SqlResult;

use super::{Client, Company, Outcome, Rows, Session};
use crate::copy::{Decoder, Encoder};
use crate::database::write::{self, Refusal};
use crate::database::{Context, Notice};

impl Session {
    pub(super) fn copy_from(
        &mut self,
        copy: &CopyFrom,
        company: Company,
        context: &Context,
        client: &mut impl Client,
    ) -> SqlResult<Outcome> {
        let columns = copy.columns.iter().map(|&index| copy.table.columns[index].clone()).collect();
        let mut decoder = Decoder::new(&copy.table.name.name, columns, &copy.options, &context.env)?;
        client.begin_copy_in(copy.options.format, copy.columns.len())?;
        let loaded = write::copy(self.open_transaction(), copy, context, |send| {
            loop {
                let data = client.receive_copy(&context.interrupt)?;
                let decoded = match &data {
                    Some(data) => decoder.push(data),
                    None => decoder.finish(),
                };
                for report in decoder.warnings.drain(..) {
                    context.notify(Notice::warning(report));
                }
                if !decoder.take_batches().into_iter().all(send) || data.is_none() || decoded.is_err() {
                    return decoded;
                }
            }
        });
        let mut count = loaded.map_err(|Refusal { error, row }| match row {
            Some(row) => error.context(decoder.describe_row(row)),
            None => error,
        })?;
        // The count leaves out rows that other writers have made late meanwhile.
        if let Some(transaction) = self.transaction.open.take_if(|_| company == Company::Alone) {
            count -= transaction.commit(context)?;
        }
        Outcome::done(format!("COPY {count}"))
    }

    pub(super) fn copy_to(
        &mut self,
        mut rows: Rows,
        options: &CopyOptions,
        context: &Context,
        client: &mut impl Client,
    ) -> SqlResult<Outcome> {
        let columns = rows.columns.clone();
        let mut encoder = Encoder::new(&columns, options, &context.env);
        let mut data = Vec::new();
        client.begin_copy_out(options.format, columns.len())?;
        encoder.header(&mut data);
        // Drivers expect the binary header in one message with the first row.
        if options.format != CopyFormat::Binary {
            send(client, &mut data)?;
        }
        let count = self.deliver(&mut rows, None, client, |client, batch| {
            (0..batch.len()).try_for_each(|row| {
                encoder.row(batch, row, &mut data);
                send(client, &mut data)
            })
        })?;
        encoder.trailer(&mut data);
        send(client, &mut data)?;
        client.end_copy_out()?;
        Outcome::done(format!("COPY {count}"))
    }
}

fn send(client: &mut impl Client, data: &mut Vec<u8>) -> SqlResult<()> {
    if !data.is_empty() {
        client.send_copy(data)?;
        data.clear();
    }
    Ok(())
}
