"""Bags for the tests: a simulated job, and the same as other people would have recorded it."""

import json

from plant import WORKCELL
from rosbags.highlevel import AnyReader
from rosbags.rosbag2 import StoragePlugin, Writer

from arepo_cli.main import main
from arepo_ros.bags.reader import typestore

OURS = "/recorded/arepo_sim/"


def write_workcell(folder, text=WORKCELL):
    (folder / "cell.yaml").write_text(text)
    return folder / "cell.yaml"


def make(kind, *fields, **named):
    return typestore().types[kind.replace("/", "/msg/")](*fields, **named)


def messages_of(bag):
    """(topic, ns, message) for each, as an independent reader finds them."""
    with AnyReader([bag]) as reader:
        return [
            (link.topic.removeprefix(OURS), time, reader.deserialize(data, link.msgtype))
            for link, time, data in reader.messages()
        ]


def write_bag(
    folder, messages, storage="SQLITE3", version=9, compression=None, namespace="/arepo/"
):
    """With an independent writer."""
    writer, links = Writer(folder, version=version, storage_plugin=StoragePlugin[storage]), {}
    if compression:
        writer.set_compression(*compression)
    with writer:
        for topic, time, message in messages:
            kind = message.__msgtype__
            if topic not in links:
                name = topic if topic.startswith("/") else f"{namespace}{topic}"
                links[topic] = writer.add_connection(name, kind, typestore=typestore())
            writer.write(links[topic], time, typestore().serialize_cdr(message, kind))
    return folder


def only(messages, *topics, renamed=()):
    names = dict(zip(topics, topics, strict=True)) | dict(renamed)
    return [(names[topic], *rest) for topic, *rest in messages if topic in names]


def replay(capsys, *arguments):
    code = main(["replay", *map(str, arguments), "--json"])
    output = capsys.readouterr()
    assert code == 0, output.err
    return json.loads(output.out)


def refusal(capsys, *arguments):
    assert main([*map(str, arguments)]) == 2
    output = capsys.readouterr()
    (line,) = output.err.splitlines()
    assert not output.out
    return line
