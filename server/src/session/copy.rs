//! `COPY` between the client and a table or a result.

use millrace_planner::statement::{CopyFormat, CopyFrom, CopyOptions};
use millrace_scalar::SqlResult;

use super::{Client, Company, Outcome, Rows, Session};
use crate::copy::{Decoder, Encoder};
use crate::database::{Context, Notice, Severity, write};

impl Session {
    pub(super) fn copy_from(
        &mut self,
        copy: &CopyFrom,
        company: Company,
        context: &Context,
        client: &mut impl Client,
    ) -> SqlResult<Outcome> {
        let columns = copy.columns.iter().map(|&index| copy.table.columns[index].clone()).collect();
        let mut decoder = Decoder::new(&copy.table.name.name, columns, &copy.options, &context.env);
        client.begin_copy_in(copy.options.format, copy.columns.len())?;
        while let Some(data) = client.receive_copy(&context.interrupt)? {
            let pushed = decoder.push(&data);
            if let Some(report) = decoder.warning.take() {
                context.notify(Notice { severity: Severity::Warning, report });
            }
            pushed?;
        }
        let (batches, origins) = decoder.finish()?;
        let written = self.write(company, context, |transaction| {
            write::copy(transaction, copy, &batches, |row| origins.describe_row(row), context)
        })?;
        Outcome::done(format!("COPY {}", written.count))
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
