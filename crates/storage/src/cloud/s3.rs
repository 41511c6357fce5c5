//! Amazon S3, and the stores that speak its protocol.

use std::{env, io};

use object_store::aws::{AmazonS3, AmazonS3Builder};

use super::{Access, retries};
use crate::settings::http_url;
use crate::{Settings, aws, invalid};

pub(super) async fn open(
    bucket: &str,
    Access { settings, network, aws, lease }: Access<'_>,
) -> io::Result<AmazonS3> {
    let leased =
        lease.map(|lease| lease.provider(|settings| aws::keys(settings, "s3"))).transpose()?.flatten();
    let is_anonymous = leased.is_none() && settings.flag("s3.anonymous")? == Some(true);
    let stated = settings.first(&["s3.region", "client.region"]);
    let region = aws.region(stated, leased.is_none() && !is_anonymous).await?;
    if leased.is_none() && settings.flag("s3.remote-signing-enabled")? == Some(true) {
        let unsigned = |cause| {
            invalid(format!("the catalog offers only remote signing, which is not supported: {cause}"))
        };
        aws.credential().await.map_err(unsigned)?;
    }
    let from_environment = ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"]
        .into_iter()
        .find_map(|name| Some(http_url(name, &env::var(name).ok().filter(|text| !text.is_empty())?)));
    let endpoint = settings.url("s3.endpoint")?.map(Ok).or(from_environment).transpose()?;
    // A name with a dot in it does not match Amazon's certificate.
    let by_path =
        settings.flag("s3.path-style-access")?.unwrap_or(endpoint.is_some() || bucket.contains('.'));
    let mut builder = AmazonS3Builder::new()
        .with_bucket_name(bucket)
        .with_region(region)
        .with_credentials(leased.unwrap_or(aws.clone()))
        .with_skip_signature(is_anonymous)
        .with_virtual_hosted_style_request(!by_path)
        // TLS already proves that the bytes arrive unchanged.
        .with_unsigned_payload(endpoint.as_ref().is_none_or(|url| url.scheme() == "https"))
        .with_http_connector(network.clone())
        .with_retry(retries());
    if let Some(mut endpoint) = endpoint {
        if let Some(host) = endpoint.domain().filter(|_| !by_path).map(|domain| format!("{bucket}.{domain}"))
        {
            endpoint
                .set_host(Some(&host))
                .map_err(|_| invalid("this bucket needs s3.path-style-access = true"))?;
        } else {
            builder = builder.with_virtual_hosted_style_request(false);
        }
        builder = builder.with_endpoint(endpoint.as_str().trim_end_matches('/'));
    }
    with_encryption(builder, &settings)?
        .build()
        .map_err(|_| invalid("s3.sse.key is not a key of the kind that s3.sse.type names"))
}

fn with_encryption(builder: AmazonS3Builder, settings: &Settings) -> io::Result<AmazonS3Builder> {
    let (kind, key) = (settings.get("s3.sse.type").map(str::to_lowercase), settings.token("s3.sse.key")?);
    let named = |builder: AmazonS3Builder, algorithm| {
        Ok(builder.with_config("aws_server_side_encryption".parse().map_err(io::Error::other)?, algorithm))
    };
    match (kind.as_deref().unwrap_or("none"), key) {
        ("none", None) => Ok(builder),
        ("s3", None) => named(builder, "AES256"),
        ("kms", None) => named(builder, "aws:kms"),
        ("dsse-kms", None) => named(builder, "aws:kms:dsse"),
        ("kms", Some(key)) => Ok(builder.with_sse_kms_encryption(key)),
        ("dsse-kms", Some(key)) => Ok(builder.with_dsse_kms_encryption(key)),
        ("custom", Some(key)) => Ok(builder.with_ssec_encryption(key)),
        ("custom", None) => Err(invalid("s3.sse.type = custom needs s3.sse.key")),
        ("none" | "s3", Some(_)) => {
            Err(invalid("s3.sse.key needs an s3.sse.type of kms, dsse-kms or custom"))
        }
        _ => Err(invalid("s3.sse.type must be none, s3, kms, dsse-kms or custom")),
    }
}
