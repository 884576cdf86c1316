"""This test checks the shipped secure config of NATS."""

import asyncio
import json
import re
import shutil
import time
from contextlib import closing

import aiomqtt
import pytest
import trustme
from local_cluster import HERE, LocalCluster
from support import printed

from physiostream import Client
from physiostream.adapters.config.mqtt import MqttSettings
from physiostream.adapters.mqtt.client import connect
from physiostream.adapters.store.postgres.database import Postgres
from physiostream.adapters.store.reader import Reader


async def test_a_device_signs_in_over_tls_and_writes_only_its_own_subject_and_a_pager_answers(nats, url, tmp_path):
    authority, ca_file, cert_file = trustme.CA(), tmp_path / "ca.pem", tmp_path / "node.pem"
    authority.cert_pem.write_to_path(ca_file)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(cert_file)
    environment = {"NATS_CA": str(ca_file), "NATS_CERT": str(cert_file), "NATS_KEY": str(cert_file)}
    environment |= {"NATS_WORKER_PASSWORD": "workers-own", "NATS_P01_PASSWORD": "devices-own"}
    config = f'[mqtt]\nusername = "worker"\npassword = "workers-own"\nca_file = "{ca_file}"\n'
    environment["NATS_PAGER_PASSWORD"] = "pagers-own"
    shutil.copy(HERE / "nats-mappings.conf", tmp_path)
    (with_pager := tmp_path / "nats.conf").write_text(
        re.sub(r"(?m)^    #(?! \w)", "    ", (HERE / "nats-secure.conf").read_text())
    )
    with LocalCluster(url, config, with_pager, environment, secure=True) as cluster:
        cluster.add_worker()
        cluster.wait_for_workers(1)

        def device(password):
            return connect(MqttSettings(broker=cluster.brokers[0], ca_file=ca_file, username="p01", password=password))

        with pytest.raises(aiomqtt.MqttError):
            async with device("mistyped"):
                pass
        sample = json.dumps({"signal": "glucose", "time": round(time.time()), "value": 45, "unit": "mg/dL", "seq": 1})
        async with asyncio.timeout(60), device("devices-own") as client:
            await client.subscribe("physio/status", qos=1)
            await anext(client.messages)
            await client.unsubscribe("physio/status")
            await client.subscribe("physio/receipts/p01", qos=1)
            for subject in ("p02", "p01"):
                await client.publish(f"physio/in/{subject}", sample, qos=1)
            receipt = await anext(one async for one in client.messages if one.topic.matches("physio/receipts/p01"))
            assert json.loads(receipt.payload)["stored"] == [[1, 1]]
            async with Client(cluster.brokers[1], ca_file=ca_file, username="pager", password="pagers-own") as pager:
                alert = await anext(one async for one in pager.alerts() if one.rule == "glucose_low")
                await client.publish("physio/ack/p01", json.dumps({"id": alert.id}), qos=1)
                await asyncio.sleep(1)
                assert "acknowledged" not in {one["phase"] for one in printed("alerts", "list", "--data", url)}
                assert await pager.acknowledge(alert)
        with closing(Postgres(url)) as database:
            assert Reader(database).subjects() == ["p01"]
