//! Row streams through Microsoft's driver, which decodes several times faster than tiberius because it allocates
//! nothing for a value. It carries nothing else, and tiberius takes over wherever it cannot.

use std::{
    borrow::Cow,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use mssql_tds::{
    connection::{
        client_context::{ClientContext, TdsAuthenticationMethod},
        tds_client::TdsClient,
    },
    connection_provider::tds_connection_provider::TdsConnectionProvider,
    core::{EncryptionOptions, EncryptionSetting},
    datatypes::{
        column_values::{
            SqlDate, SqlDateTime, SqlDateTime2, SqlDateTimeOffset, SqlMoney, SqlSmallDateTime, SqlSmallMoney, SqlTime,
            SqlXml,
        },
        decoder::DecimalParts,
        row_writer::RowWriter,
        sql_json::SqlJson,
        sql_string::EncodingType,
        sql_vector::SqlVector,
        sqltypes::SqlType,
    },
    error::Error as DriverError,
    message::{
        login_options::ApplicationIntent,
        parameters::rpc_parameters::{RpcParameter, StatusFlags},
    },
};

use super::{
    Decoder, Parameter, Role,
    cell::{Cell, Moment},
    connection::{PACKET_SIZE, login_patience},
    errors,
};
use crate::{
    config::{Encryption, ServerSettings, Token},
    error::{Error, Result},
    model::redact,
    spool::Sink,
};

pub struct FastConnection {
    client: Box<TdsClient>,
    patience: Duration,
    pub busy: bool,
}

impl FastConnection {
    /// `None` if this driver cannot log in that way, or did not manage to. Tiberius then says what is wrong, if anything.
    pub async fn open(settings: &ServerSettings, session: &str) -> Option<Self> {
        let address = match (settings.port, &settings.instance) {
            (None, Some(instance)) => format!("{}\\{instance}", settings.host),
            (port, _) => format!("tcp:{},{}", settings.host, port.unwrap_or(1433)),
        };
        let context = context(settings, &address)?;
        let log_in = async {
            let mut client = TdsConnectionProvider::new().create_client(context, &address, None).await?;
            execute(&mut client, session).await.map(|()| client)
        };
        let outcome = tokio::time::timeout(login_patience(settings), Box::pin(log_in)).await.ok()?;
        let client = outcome.inspect_err(|error| {
            tracing::debug!("rows are read with tiberius: {}", redact::before_values(&error.to_string()));
        });
        let client = client.ok()?;
        Some(Self { client: Box::new(client), patience: Role::Source.patience(settings), busy: false })
    }

    /// Runs a plain batch that returns nothing.
    pub async fn execute(&mut self, sql: &str) -> Result<()> {
        self.busy = true;
        tracing::trace!("{sql}");
        let run = tokio::time::timeout(self.patience, Box::pin(execute(&mut self.client, sql)));
        run.await.map_err(|_| errors::timed_out(Role::Source))?.map_err(classify)?;
        self.busy = false;
        Ok(())
    }

    /// As [`super::Connection::stream`].
    pub async fn stream(
        &mut self,
        sql: &str,
        parameters: &[Parameter],
        decoder: &mut Decoder,
        sink: Sink<'_>,
    ) -> Result<()> {
        self.busy = true;
        tracing::trace!("{}", redact::without_constants(sql));
        let (rows, patience) = (AtomicU64::new(0), self.patience);
        let silence = async {
            let mut seen = u64::MAX;
            while std::mem::replace(&mut seen, rows.load(Relaxed)) != seen {
                tokio::time::sleep(patience).await;
            }
        };
        tokio::select! {
            biased;
            result = read(&mut self.client, sql, parameters, decoder, sink, &rows) => result?,
            () = silence => return Err(errors::timed_out(Role::Source)),
        }
        self.busy = false;
        Ok(())
    }
}

async fn execute(client: &mut TdsClient, sql: &str) -> Result<(), DriverError> {
    client.execute(sql.to_owned(), ()).await?;
    client.close_query().await
}

async fn read(
    client: &mut TdsClient,
    sql: &str,
    parameters: &[Parameter],
    decoder: &mut Decoder,
    sink: Sink<'_>,
    rows: &AtomicU64,
) -> Result<()> {
    let parameters = (1..).zip(parameters).map(|(place, parameter)| {
        let value = match parameter {
            Parameter::Integer(number) => SqlType::BigInt(Some(*number)),
            Parameter::Bytes(bytes) => SqlType::VarBinary(Some(bytes.clone()), 8000),
        };
        RpcParameter::new(Some(format!("@P{place}")), StatusFlags::NONE, value)
    });
    Box::pin(client.execute_sp_executesql(sql.to_owned(), parameters.collect(), ())).await.map_err(classify)?;
    if !client.on_rows() && !Box::pin(client.advance_to_rows()).await.map_err(classify)? {
        return Err(errors::no_result(Role::Source));
    }
    let (mut writer, mut count) = (Writer { decoder, fault: None }, 0);
    while client.next_row_into(&mut writer).await.map_err(classify)? {
        if let Some(fault) = writer.fault.take() {
            return Err(fault);
        }
        count += 1;
        rows.store(count, Relaxed);
        if writer.decoder.end_row() {
            sink(writer.decoder.finish()?)?;
        }
    }
    // An error that follows the last row comes out here.
    Box::pin(client.close_query()).await.map_err(classify)?;
    sink(writer.decoder.finish()?)
}

fn classify(error: DriverError) -> Error {
    match &error {
        DriverError::SqlServerError { diagnostics } if !diagnostics.errors.is_empty() => {
            let first = &diagnostics.errors[0];
            errors::from_server(first.number, first.class, &first.message, Role::Source)
        }
        DriverError::TypeConversionError(_) | DriverError::UnimplementedFeature { .. } => {
            Error::refused(format!("source: {}", redact::before_values(&error.to_string())))
        }
        _ => Error::passing(format!("source: the connection broke: {error}")),
    }
}

fn context(settings: &ServerSettings, address: &str) -> Option<ClientContext> {
    // It can pin a certificate, but not trust a private CA.
    if settings.integrated || settings.certificate_authority.is_some() {
        return None;
    }
    let mut context = ClientContext::with_data_source(address);
    context.encryption_options = EncryptionOptions {
        mode: match settings.encryption {
            Encryption::Required => EncryptionSetting::Required,
            Encryption::Strict => EncryptionSetting::Strict,
            Encryption::LoginOnly => EncryptionSetting::PreferOff,
            Encryption::Plaintext => return None,
        },
        trust_server_certificate: settings.skips_certificate_check(),
        host_name_in_cert: settings.host_in_certificate.clone(),
        server_certificate: None,
    };
    let token = settings.access_token.as_ref().map(Token::read).transpose().ok()?;
    context.access_token = token.map(|token| token.expose().to_owned());
    if context.access_token.is_some() {
        context.tds_authentication_method = TdsAuthenticationMethod::AccessToken;
    } else {
        (context.user_name, context.password) =
            (settings.user.clone()?, settings.password.as_ref()?.expose().to_owned());
    }
    if settings.read_only_intent {
        context.application_intent = ApplicationIntent::ReadOnly;
    }
    context.database.clone_from(&settings.database);
    context.application_name = settings.application_name();
    context.packet_size = PACKET_SIZE;
    context.multi_subnet_failover = Some(settings.instance.is_none());
    // A session that was recovered in silence could be on another replica.
    context.connect_retry_count = 0;
    Some(context)
}

struct Writer<'a> {
    decoder: &'a mut Decoder,
    /// The driver's calls cannot fail, so the first fault waits for the end of its row.
    fault: Option<Error>,
}

impl Writer<'_> {
    #[inline]
    fn put(&mut self, column: usize, cell: Cell<'_>) {
        if let Err(fault) = self.decoder.put(column, cell) {
            self.fault.get_or_insert(fault);
        }
    }
}

fn ticks(time: &SqlTime) -> i64 {
    // Despite its name, the field counts ticks of 100 ns. The version is pinned for that.
    time.time_nanoseconds.cast_signed()
}

fn datetime2(at: &SqlDateTime2) -> Moment {
    Moment::datetime2(at.days, ticks(&at.time))
}

fn decimal(parts: &DecimalParts) -> Cell<'static> {
    let magnitude =
        (0..4).rev().fold(0, |high: i128, place| high << 32 | i128::from(parts.word(place).cast_unsigned()));
    Cell::Decimal(if parts.is_positive { magnitude } else { -magnitude })
}

/// The driver has a method for each type.
macro_rules! cells {
    ($($method:ident($value:tt: $type:ty) => $cell:expr;)+) => {
        $(#[inline]
        fn $method(&mut self, column: usize, $value: $type) {
            self.put(column, $cell);
        })+
    };
}

impl RowWriter for Writer<'_> {
    cells! {
        write_bool(value: bool) => Cell::Bit(value);
        write_u8(value: u8) => Cell::U8(value);
        write_i16(value: i16) => Cell::I16(value);
        write_i32(value: i32) => Cell::I32(value);
        write_i64(value: i64) => Cell::I64(value);
        write_f32(value: f32) => Cell::F32(value);
        write_f64(value: f64) => Cell::F64(value);
        write_bytes(value: Cow<'_, [u8]>) => Cell::Bytes(&value);
        write_decimal(value: DecimalParts) => decimal(&value);
        write_numeric(value: DecimalParts) => decimal(&value);
        write_uuid(value: uuid::Uuid) => Cell::Guid(value.into_bytes());
        write_date(value: SqlDate) => Cell::Moment(Moment::datetime2(value.get_days(), 0));
        write_time(value: SqlTime) => Cell::Moment(Moment::time(ticks(&value)));
        write_datetime(value: SqlDateTime) => Cell::Moment(Moment::datetime(value.days, value.time));
        write_smalldatetime(value: SqlSmallDateTime) => Cell::Moment(Moment::smalldatetime(value.days, value.time));
        write_datetime2(value: SqlDateTime2) => Cell::Moment(datetime2(&value));
        write_datetimeoffset(value: SqlDateTimeOffset) => Cell::Moment(Moment { offset: value.offset, ..datetime2(&value.datetime2) });
        write_money(_: SqlMoney) => Cell::Other;
        write_smallmoney(_: SqlSmallMoney) => Cell::Other;
        write_xml(_: SqlXml) => Cell::Other;
        write_json(_: SqlJson) => Cell::Other;
        write_vector(_: SqlVector) => Cell::Other;
    }

    #[inline]
    fn write_null(&mut self, column: usize) {
        self.put(column, Cell::Null);
    }

    fn write_string(&mut self, column: usize, _: Cow<'_, [u8]>, _: EncodingType) {
        self.put(column, Cell::Other);
    }

    fn end_row(&mut self) {}
}
