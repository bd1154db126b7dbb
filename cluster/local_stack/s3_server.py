"""An S3 server: SeaweedFS."""

import json
import secrets
from pathlib import Path
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from .server import HOST, Server, answers, free_port, private, program

BUCKET = "ablate"
PARTS = ("master", "volume", "filer", "s3")


class S3Server(Server):
    """Has one bucket, `uri`. A client needs `variables` in its environment."""

    uri = f"s3://{BUCKET}"
    stop_seconds = 1  # it closes its files at once, and then lingers

    def __init__(self, folder: Path) -> None:
        self._weed = program("weed", "Install SeaweedFS, for example conda-forge's package `seaweedfs`.")
        super().__init__(folder)
        self._ports = {f"{part}.port{kind}": free_port() for part in PARTS for kind in ("", ".grpc")}
        self.url = f"http://{HOST}:{self._ports['s3.port']}"
        self.key, self.secret = secrets.token_hex(10), secrets.token_hex(20)
        session = boto3.Session(self.key, self.secret, region_name="us-east-1")
        self._client = session.client("s3", endpoint_url=self.url, config=Config(retries={"total_max_attempts": 2}))
        self.variables = {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": self.key,
            "AWS_SECRET_ACCESS_KEY": self.secret,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def launch(self) -> None:
        keys = [{"accessKey": self.key, "secretKey": self.secret}]
        with open(self.folder / "identities.json", "w", opener=private) as file:
            json.dump({"identities": [{"name": "ablate", "credentials": keys, "actions": ["Admin"]}]}, file)
        options = {
            "ip": HOST,
            "ip.bind": HOST,
            "dir": self.folder,
            "master.telemetry": "false",
            "master.telemetry.url": "",
            "master.peers": "none",  # a lone master need not wait for an election
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 0,  # as many as the disk holds
            "volume.preStopSeconds": 0,
            "filer.allowedOrigins": self.url,  # by default, any web page may read the files
            "filer.localSocket": "filer.sock",
            "s3.localSocket": "s3.sock",
            "s3.config": "identities.json",
            "s3.port.iceberg": 0,
            **self._ports,
        }
        flags = [f"-{name}={value}" for name, value in options.items()]
        self.spawn([self._weed, "-logtostderr", "server", "-s3", *flags], {"HOME": str(self.folder)})

    def ready(self) -> bool:
        """The gateway answers before the volumes behind it do, so this writes an object."""
        if not answers(self._ports["s3.port"], "/healthz"):
            return False
        client = self.client()
        try:
            if not client.list_buckets()["Buckets"]:
                client.create_bucket(Bucket=BUCKET)
            for _ in range(2):  # once it has a volume, the master holds writes back until it is 15 s old
                client.put_object(Bucket=BUCKET, Key="ready", Body=b"yes")
            client.delete_object(Bucket=BUCKET, Key="ready")
        except (BotoCoreError, ClientError):
            return False
        return True

    def stop(self) -> None:
        super().stop()
        for part in PARTS:  # no option moves these
            Path(f"/tmp/seaweedfs-{part}-grpc-{self._ports[f'{part}.port.grpc']}.sock").unlink(missing_ok=True)

    def client(self) -> Any:
        return self._client

    def upload(self, folder: Path, prefix: str) -> str:
        """Copies a folder into the bucket, and gives its URI there."""
        client = self.client()
        for file in filter(Path.is_file, folder.rglob("*")):
            key = f"{prefix}/{file.relative_to(folder).as_posix()}"
            client.put_object(Bucket=BUCKET, Key=key, Body=file.read_bytes())
        return f"{self.uri}/{prefix}"
