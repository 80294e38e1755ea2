"""Java's syntax for properties and for JAAS, and what a file with faults is told."""

import re
import subprocess
from pathlib import Path

import pytest

from identity.check import Checked, config_check
from support import ROOT, TIMEOUT

MODULE = "org.apache.kafka.common.security.plain.PlainLoginModule"
HEAD = "security.protocol=SASL_SSL\nsasl.mechanism=PLAIN\n"
JAAS = f"sasl.jaas.config={MODULE} required"
SECRET = "Zq7hunter2Xw"


def check(binary: Path, folder: Path, text: str | bytes) -> Checked:
    (folder / "file").write_bytes(text.encode() if isinstance(text, str) else text)
    checked = config_check(binary, "--kafka-file", "file", cwd=folder)
    assert not checked.shows(SECRET)
    return checked


def named(spelling: str) -> str:
    return f'{JAAS} username={spelling} password="{SECRET}";'


# A password is hidden, so the user's name shows how a value is read.
SPELLINGS: dict[str, tuple[str, str]] = {
    "no quotes": (named("gate-1_a.b$c"), "gate-1_a.b$c"),
    "the other quote": (named("""'say "so"'"""), 'say "so"'),
    "an apostrophe": (named('"it\'s"'), "it's"),
    "marks of syntax": (named('"a;b=c #d !e :f //g /*h*/"'), "a;b=c #d !e :f //g /*h*/"),
    "an option in a value": (named("\"a password='b';\""), "a password='b';"),
    "an escaped quote": (named(r'"a\\"b"'), 'a"b'),
    "quotes that a tool has escaped": (rf"{JAAS} username\=\"a\" password\=\"b\";", "a"),
    "four backslashes": (named(r'"a\\\\z"'), r"a\z"),
    "two backslashes": (named(r'"a\\z"'), "az"),
    "one backslash": (named(r'"a\z"'), "az"),
    "a backslash at the end": (named(r'"a\\\\"'), "a\\"),
    "an octal escape": (named(r'"a\\101\\60z"'), "aA0z"),
    "a tab": (named(r'"a\tb\\tc"'), "a\tb\tc"),
    "Unicode escapes": (named(r'"\u00e9\u20AC"'), "é€"),
    "spaces": (f'{JAAS}\tusername = "a"  password= "b" ; ', "a"),
    "a continued line": (f'{JAAS} \\\n\tusername="a" \\\n  password="b" \\\n;', "a"),
    "no space between options": (f'{JAAS} password="b"\\\n  username="a";', "a"),
    "an option of Kerberos": (named('a serviceName="kafka"'), "a"),
    "a continued value": (named('"a\\\n   b\\\r\n  #c\\\r!d"'), "ab#c!d"),
    "a continued key": (named("a").replace("jaas.", "jaas.\\\n  "), "a"),
    "a backslash that ends the file": (named("a") + "\\", "a"),
    "a comment is not continued": ("# C:\\\n  ! so\\\n" + named("a"), "a"),
    "an escaped backslash is no continuation": ("client.id=x\\\\\n" + named("a"), "a"),
    "a colon": (named("a").replace("=", " : ", 1), "a"),
    "a space": ("  " + named("a").replace("=", " ", 1), "a"),
    "a flag in capitals": (named("a").replace("required", "REQUIRED"), "a"),
    "another flag": (named("a").replace("required", "sufficient"), "a"),
    "the later line": (f"{named('a')}\n{named('b')}", "b"),
    "the later option": (named("a username=b"), "b"),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_login_is_read_as_java_reads_it(binary: Path, tmp_path: Path, name: str) -> None:
    text, user = SPELLINGS[name]
    assert check(binary, tmp_path, HEAD + text).settings()["kafka"]["sasl.username"] == user


READ_BY_JAVA = """
import java.util.*;
import org.apache.kafka.common.config.types.Password;
import org.apache.kafka.common.security.JaasContext;
import org.apache.kafka.common.utils.Utils;

class Read {
    public static void main(String[] files) throws Exception {
        for (String file : files) {
            String key = "sasl.jaas.config";
            var login = new Password(Utils.loadProps(file).getProperty(key));
            var entry = JaasContext.loadClientContext(Map.of(key, login)).configurationEntries();
            String user = (String) entry.get(0).getOptions().get("username");
            System.out.println(HexFormat.of().formatHex(user.getBytes("UTF-8")));
        }
    }
}
"""


@pytest.mark.full
def test_kafkas_own_client_agrees_with_the_table_of_spellings(tmp_path: Path) -> None:
    (tmp_path / "Read.java").write_text(READ_BY_JAVA)
    for name, (text, _) in SPELLINGS.items():
        (tmp_path / name).write_text(HEAD + text, newline="")
    command = [str(ROOT / "scripts/kafka"), "run", "Read.java", *SPELLINGS]
    lines = subprocess.check_output(command, cwd=tmp_path, text=True, timeout=TIMEOUT).split()
    read = dict(zip(SPELLINGS, (bytes.fromhex(it).decode() for it in lines), strict=True))
    assert read == {name: user for name, (_, user) in SPELLINGS.items()}


def test_a_file_in_librdkafkas_form_has_no_escapes(binary: Path, tmp_path: Path) -> None:
    text = HEAD + f"sasl.password={SECRET}\\\nsasl.username=a\\tb\\\\c\\u0041\n"
    checked = check(binary, tmp_path, text)
    assert checked.settings()["kafka"]["sasl.username"] == r"a\tb\\c\u0041"
    assert ["backslash" in it for it in checked.warnings()] == [True, True]


def test_javas_keys_in_a_comment_or_a_value_leave_the_form(binary: Path, tmp_path: Path) -> None:
    text = HEAD + f"# {JAAS};\nsasl.password=sasl.jaas.config=x\nsasl.username=a\\\\b\n"
    assert check(binary, tmp_path, text).settings()["kafka"]["sasl.username"] == r"a\\b"


# Each has the secret where a message could repeat it.
BROKEN: dict[str, str] = {
    "no closing quote": f'{JAAS} username="a" password="{SECRET};',
    "a quote in the password": f'{JAAS} username="a" password="x"{SECRET}"y";',
    "a quote that is escaped once": rf'{JAAS} username="a" password="x\"{SECRET}";',
    "a space in a bare password": f"{JAAS} username=a password=x {SECRET};",
    "a semicolon in a bare password": f"{JAAS} username=a password=x;{SECRET};",
    "no equals sign": f'{JAAS} username="a" password "{SECRET}";',
    "no option's name": f'{JAAS} username="a" "{SECRET}";',
    "typographic quotes": f"{JAAS} username=“a” password=“{SECRET}”;",
    "an option in a bare password": f"{JAAS} username=a password=x {SECRET}=y;",
    "no module": f'sasl.jaas.config=password="{SECRET}" username="a";',
    "only the password": f"sasl.jaas.config={SECRET}",
    "no flag": f'sasl.jaas.config={MODULE} "{SECRET}";',
    "no password": f'{JAAS} username="a" pasword="{SECRET}";',
    "two modules": f'{named("a")} {MODULE} required username="b" password="{SECRET}";',
    "a JAAS file's braces": f'sasl.jaas.config=KafkaClient {{ {MODULE} required p="{SECRET}"; }};',
    "a lost continuation": f'{JAAS}\n  username="a"\n  password="{SECRET}";',
    "a space after the backslash": f'{JAAS} username="a" \\ \n  password="{SECRET}";',
    "a password that a mail has wrapped": f'{JAAS} username="a" password="x\n{SECRET}";',
    "a password on a line of its own": f"{named('a')}\nssl.key.password=\n{SECRET}",
    "a padded password on a line of its own": f"{named('a')}\nssl.key.password=\n{SECRET}==",
    "a key with no continuations": (
        f"{named('a')}\nssl.keystore.key=-----BEGIN PRIVATE KEY-----\n{SECRET}+AAAA\n{SECRET}=\n"
        "-----END PRIVATE KEY-----"
    ),
    "a stray backslash": f"sasl.mechanism=PLAIN \\\n{named('a')}",
    "a stray backslash beside a key of Java's": f"acks=all \\\n{named('a')}\nssl.protocol=TLS",
    "a stray backslash after any text": f"client.id=a \\\n{named('a')}\nssl.protocol=TLS",
    "a stray backslash after brokers": f"bootstrap.servers=a:1 \\\n{named('a')}\nssl.protocol=TLS",
    "an option in a quoted password": f'{JAAS} username="a" password="x"{SECRET}="y";',
    "joined lines": f"ssl.truststore.location=ca.p12 ssl.truststore.password={SECRET}",
    # Java reads these two.
    "a surrogate pair": rf'{JAAS} username="a" password="{SECRET}\ud83d\ude97";',
    "a comment in JAAS": f'{JAAS} username="a" /* {SECRET} */ password="b";',
    "a bad Unicode escape": rf'{JAAS} username="a" password="\u{SECRET}";',
    "a config provider": f'{JAAS} username="a" password="${{file:/secrets:{SECRET}}}";',
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_login_is_refused_by_its_line_and_not_shown(
    binary: Path, tmp_path: Path, name: str
) -> None:
    checked = check(binary, tmp_path, HEAD + BROKEN[name] + "\n")
    assert re.search(r"line [345]\b", checked.refusal())
    assert not checked.shows("JAAS configuration is not supported")
    assert not checked.shows(SECRET[:4])
    assert not checked.shows(SECRET[4:])


@pytest.mark.parametrize(
    "text",
    [
        f"bootstrap.servers=a:1 security.protocol=SASL_SSL sasl.password={SECRET.lower()}",
        f"client.id=a,sasl.password={SECRET.lower()}",
        f"{SECRET.lower()}==",
    ],
)
def test_a_misplaced_password_in_librdkafkas_form_is_refused_and_not_shown(
    binary: Path, tmp_path: Path, text: str
) -> None:
    checked = check(binary, tmp_path, f"sasl.password=\n{text}\n")
    assert "line 2" in checked.refusal()
    assert not checked.shows(SECRET.lower())


def test_a_login_in_an_unused_url_is_not_shown(binary: Path, tmp_path: Path) -> None:
    key = "sasl.oauthbearer.token.endpoint.url"
    checked = check(binary, tmp_path, f"{key}=https://gate:{SECRET}@issuer.example/token")
    assert checked.settings()["kafka"][key] == "(hidden)"


def test_librdkafkas_unsigned_tokens_take_the_default_method(binary: Path, tmp_path: Path) -> None:
    text = HEAD.replace("PLAIN", "OAUTHBEARER") + (
        "enable.sasl.oauthbearer.unsecure.jwt=true\n"
        "sasl.oauthbearer.config=principal=a\nsasl.oauthbearer.method=default\n"
    )
    assert check(binary, tmp_path, text).settings()["kafka"]["sasl.mechanism"] == "OAUTHBEARER"


def test_all_faults_are_reported_at_once(binary: Path, tmp_path: Path) -> None:
    faults = {
        "acks": "1",
        "sasl.jaas.config": "com.sun.security.auth.module.Krb5LoginModule required \\\n a=b;",
        "sasl.login.callback.handler.class": "com.example.Handler",
        "ssl.truststore.location": "absent.p12",
        "no.such.property": SECRET,
        "linger.ms": "soon",
        "client.id": "${env:NAME}",
        "ssl.keystore.location": "file",
        "transactional.id": "mine",
    }
    text = HEAD + "".join(f"{key}={value}\n" for key, value in faults.items())
    report = check(binary, tmp_path, text).refusal().splitlines()
    numbers = {line.split("=")[0]: number for number, line in enumerate(text.splitlines(), 1)}
    for key in faults:
        assert any(key in it and re.search(rf"line {numbers[key]}\b", it) for it in report), key


def test_all_faults_in_librdkafkas_form_are_reported_at_once(binary: Path, tmp_path: Path) -> None:
    refusal = check(binary, tmp_path, f"acks=1\n{SECRET}\nlinger.ms=5\nno.such=1\n").refusal()
    assert re.findall(r"line (\d)", refusal) == ["1", "2", "4"]
