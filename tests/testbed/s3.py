"""An S3 endpoint with its keys, as catalogs and boto3 need them."""

import os
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import boto3
from botocore.config import Config

# Else boto3, Arrow and Java may ask the instance metadata service for a region or credentials.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

BUCKET = "lake"
REGION = "us-east-1"


@dataclass(frozen=True)
class S3:
    endpoint: str
    access_key: str
    secret_key: str

    @property
    def storage_properties(self) -> dict[str, str]:
        """In the spelling that bergsql and PyIceberg share."""
        return {
            "s3.endpoint": self.endpoint,
            "s3.region": REGION,
            "s3.access-key-id": self.access_key,
            "s3.secret-access-key": self.secret_key,
        }

    @cached_property
    def client(self) -> Any:
        return self.boto3_client("s3")

    def boto3_client(self, service: str) -> Any:
        session = boto3.Session(self.access_key, self.secret_key, region_name=REGION)
        config = Config(proxies={}, retries={"total_max_attempts": 1})
        return session.client(service, endpoint_url=self.endpoint, config=config)

    def list(self, prefix: str) -> dict[str, int]:
        """The size of each object whose location starts with `prefix`, an `s3://` location."""
        bucket, key = _split(prefix)
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=key)
        return {f"s3://{bucket}/{o['Key']}": o["Size"] for o in pages.search("Contents") if o}

    def put(self, location: str, content: bytes) -> None:
        bucket, key = _split(location)
        self.client.put_object(Bucket=bucket, Key=key, Body=content)


def _split(location: str) -> tuple[str, str]:
    bucket, _, key = location.partition("://")[2].partition("/")
    return bucket, key
