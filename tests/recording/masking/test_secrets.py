import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from thena import redact_secrets

# Put together here, so that secret scanners find nothing in this file.
BODY = "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"
JWT = "eyJ" + "hbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2lnbmF0dXJl"
BEGIN, END = (f"-----{edge} RSA PRIVATE KEY-----" for edge in ("BEGIN", "END"))
PREFIXES = ["sk-", "sk-proj-", "sk-ant-api03-", "sk_live_", "whsec_", "ghp_", "ghs_", "github_pat_"]
PREFIXES += ["glpat-", "hf_", "gsk_", "npm_", "xai-", "AIza", "ya29.", "xoxb-", "pypi-AgE"]
ESCAPES = ["\\uff1a", "\\xab", "\x1b[01;31m", "\x1b[K"]
URL_PASSWORDS = ["ab/cd", "/abc", "abc/", "a/b@c#d?e:f", "p@ss/word", "wJalr/K7+bPx==", "1234567/a"]
URL_PASSWORDS += ["a'b/c", "p@ss&a=b", "12ab/cd", "a//b"]
INDICATORS = ["|", ">", "|-", ">-", "|+", "|2", ">2-", "|-2", "| # Keep it.", "!!binary |", "&db >"]
YAML = [
    *((f"password: {how}\n  {{}}\nuser: ana", "one: 1\n\n   # two\n  - 3") for how in INDICATORS),
    ("password:\n  {}\nuser: ana", "swordfish"),
    ("db:\n  password:\n\n    {}\n  port: 5432\n", "correct horse\n    battery staple"),
    ("db:\n  password :\n# Keep it.\n    {}", "swordfish"),
    ("password: # Keep it.\n  # Really.\n  {}", "123456"),
    ("- token: |\n    {}\n\n  user: ana\n- id: 1", 'it\'s "a\\nb" c'),
    ('"api_key": >\n  {}\n', "The block holds a sentence."),
    ("spring.datasource.password:\n  {}", "a:b#c"),
    ("ValueError: client_secret:\n  {}", "swordfish"),
    ("bad value in password: |\n  {}", "swordfish"),
    ("passwords:\n- {0}\n- '{0}'\nusers:\n- ana", "swordfish"),
    ("api_keys:\n  prod: {0}\n  old:\n    - {0}\n  live: true\nport: 80", "swordfish"),
    ("passwords:\n  - |\n    {0}\n  - '{0}'\nport: 80", "# one\n    two: 2"),
    ("credentials:\n  user: ana\n  key: |\n    {}\nport: 80", "swordfish"),
    ("- name: DB_PASSWORD\n  value: {}\n- name: PORT\n  value: eighty", "swordfish"),
    ("- name: API_TOKEN\n  value: |\n    {}\n- name: PORT", "swordfish"),
    ("db:\n  password: '{}'\n  user: ana", "it''s\n\n    wrapped"),
    ("password: !!str {}\nuser: ana", "swordfish"),
    ("password: &shared {}\nuser: ana", "swordfish"),
    ("db:\n  password: {}\n  user: ana", "correct horse battery staple"),
]

SECRETS = [
    *YAML,
    *((template.replace("\n", "\r\n"), secret.replace("\n", "\r\n")) for template, secret in YAML),
    *(("postgres://ana:{}@db:5432/app", password) for password in URL_PASSWORDS),
    *(("https://ana@corp:{}@example.com/@scope/a@1", password) for password in URL_PASSWORDS),
    ("mysql+pymysql://ana:{}@db/app", "1234/abc"),
    ("redis://:{}@db", "12#ab"),
    ("https://ana:{}@example.com/repo", "1234/abc"),
    ("postgres://ana:{}@db/app?user=ana@corp", "a/b"),
    ("amqp://ana:{0}@one/,amqp://bob:{0}@two/", "a/b"),
    ("URL=redis://:{}@db/0\nADMIN=ana@example.com", "a/b"),
    ("curl -s https://host -u ana:{} -v", "swordfish"),
    ("mysql -u ana -p{} app", "swordfish"),
    ('password = """{}"""\nuser = "ana"', "\ntwo\nlines"),
    ('[{{"name": "DB_PASSWORD", "value": "{}"}}]', "swordfish"),
    ("password: {}\nuser: ana", "a'b\"c<d\\e"),
    ("My password is {}.", "hunter2"),
    *(("the key is {} now", prefix + BODY) for prefix in PREFIXES),
    ("id {}.", "AKIA" + "IOSFODNN7EXAMPLE"),
    ("first\n{}", "sk-" + BODY),
    ("密钥是{}。", "sk-" + BODY),
    ("got {} back", JWT),
    *((before + "{}", key) for before in ESCAPES for key in ("sk-" + BODY, JWT)),
    ("**Password:** {}", "hunter2"),
    ("- **api_key**: {}", "abc123def456"),
    ("`password`: `{}` is set", "hunter2"),
    ("password\uff1a{}", "hunter2"),
    ('api_key: str = "{}"', "opaque"),
    ("a\n{}\nb", f"{BEGIN}\nProc-Type: 4,ENCRYPTED\n\n{BODY}\nQQ==\n{END}"),
    ("cut off: {}", f"{BEGIN}\n{BODY}\n{BODY}"),
    ("Authorization: Bearer {}", "opaque"),
    ("authorization: basic {}", "Zm9v"),
    ('{{"Authorization": "{}"}}', "opaque"),
    ("send Bearer {} with it", "abc123.def"),
    ("send Basic {} with it", "dXNlcjpwYXNzd29yZA=="),
    ("postgres://admin:{}@db:5432/app", "hunter2"),
    ("redis://:{}@db", "p@ss#word"),
    ("https://host/file?se=1&sig={}&sp=r", BODY),
    ("https://host/?api_key={}&page=2", "abcdef"),
    ("Cookie: {}\nAccept: text", "session=abc; theme=dark"),
    ("password={}", "swordfish"),
    ("password={} next", "p&ss;word"),
    ("password: {}", "swordfish"),
    ("password: {} user: ana", "swordfish"),
    ("password = {}", "swordfish"),
    ("password: {} is what I use", "hunter2"),
    ("password={}", "123456"),
    ("пароль password: {}", "пароль"),
    ('{{"password": "{}"}}', "合言葉"),
    ('{{"password": "{}"}}', "{!@#%"),
    ("password: {} and more", "swordfish"),
    ("export DB_PASSWORD='{}'", "two words"),
    ("AWS_SECRET_ACCESS_KEY={}", "wJalr/K7MDENG+bPxRfi"),
    ("x-api-key: {}\r\nhost: a", "abcdef"),
    ("User Id=sa;Pwd={};Server=db", "hunter2"),
    ("connect(host, password={})", "hunter2"),
    ("client_secret: {}", "swordfish"),
    ("token: {}", "abcdefghijklmnopqrstuvwx"),
    ("token={}", "123456789012345"),
    ('{{"apiKey": "{}", "n": 1}}', "two words"),
    ('{{"password":"{}"}}', ') quote \\" inside'),
    ("{{'refresh_token': '{}'}}", "abc"),
    ('os.environ["API_KEY"] = "{}"', "abc"),
    ('secret = b"{}"', "abc"),
    ('{{"password": "{}', "cut off"),
    ("mysql --password {} --host db", "hunter2"),
    ("password={}", "hunter.two"),
    ("api_key: {}", "my.api.key"),
    ("token={}", "abc.def"),
    ("password = {}", "correct_horse"),
    ("client_secret = {}", "swordfish"),
    ("secret: {}\nport: 80", "topsecretvalue"),
    ("password={})", "abc(123"),
    ("password = {}", "abc[1]x"),
    ("token = connect(wrap(password={}))", "swordfish"),
    ('{{"password":\n "{}"}}', "x"),
    ('password:\n  "{}"', "x"),
    ("send Bearer {} with it", "secret-token"),
    ("send Bearer {} with it", "my_token_value"),
    ("<db><password>{}</password></db>", "two words"),
    ("<parameter=password>{}</param", "a<b"),
    ('<parameter name="api_key">{}</parameter>', "swordfish"),
    ('{{"password": ["{0}", "{0}"], "user": "ana"}}', 'a ] \\" b'),
    ('{{"api_keys": {{"prod": [{{"id": "{}"}}], "on": true}}, "user": "ana"}}', "plain"),
    ('{{"credentials": {{\n\t"type": "string",\n\t"value": "{}"\n}}, "n": "1"}}', "plain"),
    ("{{'secret': ('{0}', b'{0}'), 'user': 'ana'}}", "plain"),
    ("passwords: [{0}, {0}] in 2024", "1234"),
    ('{{"password": ["{}', "cut off"),
]

ORDINARY = [
    "The bearer of bad news has a basic understanding of Bearer authentication.",
    "Basic configuration comes first. Basic Training2024 follows.",
    "Reset your password: click the link. The secret: patience.",
    "Args:\n    api_key: The key of your account.",
    "Each token costs money, and the key to it is a task-oriented-design-for-everyone.",
    "Use sk-learn-compatible-estimators in Asia.",
    '{"max_tokens": 4096, "input_tokens": 12, "token_count": 5, "token": 7}',
    "tokens: 1500, max_tokens=256, cost_per_token: 0.002",
    '{"next_page_token": "abc123", "eos_token": "end", "sort_key": "name"}',
    '{"password": null, "has_token": true, "api_key": ""}',
    '{"properties": {"password": {"type": "string"}}}',
    '{"password": {"description": "Yours.", "anyOf": [{"type": ["string"], "minLength": 8}]}}',
    '{"token": {"input": 12, "output": 5}, "next_page_token": ["abc"], "tokens": ["a"]}',
    "The password is required. Log in with <user> <password> and wait. A token: e.g. a word.",
    "Enter your password:\nThen press the key. The token: [see Bob's guide](here) has 'more'.",
    "password: Optional[str] = None; api_key = load(); token = lexer.next(line)",
    "def login(user: str, password: str, token: Token, api_key: str | None = None): ...",
    'password = input("Password: "); print("token:", token, "done")',
    'api_key = os.environ["KEY"]; client = Client(api_key=api_key, token=self.token)',
    "self._password = password; token = tokens[0]; secret = other; if token == end1: pass",
    "password=${DB_PASSWORD} api_key=$API_KEY token=<yours> secret='{secret}' password: ****",
    "postgres://user:{password}@host http://localhost:8080/a@b http://host:80?to=a@b.example",
    "**Password:** the one that you chose. `api_key`: your key. Set `token=` and `password:` too.",
    "http://host:8080/a@b https://[::1]:80/@me http://host:{port}/@me http://host:$PORT/a@b",
    "postgres://db:5432/app?user=ana@corp redis://localhost:6379/a@b file://C:/mail/a@b",
    "http://host:8080/ana@example.com http://host:80/a@1.2/b",
    "https://host/a:b@c https://host?to=x:a@b docker://registry:5000/app@sha256:abc",
    "if not password:\n    raise Missing\nclass Token:\n    pass\nif x == 'token':\n    stop()",
    "Args:\n    password:\n        The one that you chose\n        when you signed up.",
    "password:\n  type: string\n  minLength: 8\n  description: |\n    Yours.\ntoken:\n  input: 12",
    "secret:\n  secretName: db\npassword:\nuser: ana\napi_key: |\n  ${KEY}\nnext_token:\n  abc",
    "description: |\n  Plain text.\npassword:\n  null\nmax_tokens:\n  4096",
    'def first() -> Token:\n    """Reads one."""\nif token:  # Or else stop.',
    "password: too short\npassword: field required\npassword: must have 8 letters",
    "docker run -u 1000:1000 app; mysql -u ana -p app; curl -u ana:$PASSWORD host",
    "ssh://git@host/repo PWD=/home/ana",
    f"A key file starts with {BEGIN} and goes on from there.",
    "commit 3f786850e387550fdab836ed7e6dc881de23001b, id 123e4567-e89b-12d3-a456-426614174000",
]


@pytest.mark.parametrize(("template", "secret"), SECRETS)
def test_a_secret_is_masked_and_its_surroundings_stay(template, secret):
    masked = redact_secrets(template.format(secret))

    assert masked == template.format("[REDACTED]")
    assert redact_secrets(masked) == masked


@pytest.mark.parametrize(("template", "secret"), [case for case in SECRETS if case[1] != "cut off"])
def test_a_secret_is_masked_inside_a_json_string(template, secret):
    encoded = json.dumps({"file": "line\n" + template.format(secret)}, ensure_ascii=False)

    assert json.loads(redact_secrets(encoded)) == {"file": "line\n" + template.format("[REDACTED]")}


@pytest.mark.parametrize("encode", [repr, lambda value: json.dumps(json.dumps(value))])
@pytest.mark.parametrize(("template", "secret"), YAML)
def test_yaml_is_masked_in_a_repr_and_in_json_inside_json(template, secret, encode):
    masked = redact_secrets(encode({"file": template.format(secret), "n": "1"}))

    assert masked == encode({"file": template.format("[REDACTED]"), "n": "1"})


@pytest.mark.parametrize("text", ORDINARY)
def test_prose_code_and_token_counts_are_left_alone(text):
    assert redact_secrets(text) == text


PIECES = ["password", "token", "api_key", "Authorization", "Bearer ", "Basic ", "cookie: ", "--"]
PIECES += ["=", ": ", " ", "\n", '"', "'", "\\", "&", "@", "://", ":", ".", "(", "]", "x", "7"]
PIECES += [
    "[",
    "{",
    "}",
    ")",
    ",",
    "hunter2",
    "sk-" + BODY,
    JWT,
    "[REDACTED]",
    "/",
    ":\n  ",
    "|",
    "- ",
]


@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_masking_twice_changes_nothing(text):
    masked = redact_secrets(text)

    assert redact_secrets(masked) == masked


UNITS = ["token", "eyJ", "sk-", "://a:", 'password="\\', "bearer  ", BEGIN, "token=a.", "pwd=)"]
UNITS += ["token:[", "pwd=a(", "page_token:{", "<token>", '"token":\n', "1meyJ", "1msk-", "token**"]
UNITS += ["://a:b/", "://a:b@c/", "token:\n", "token: |\\n", " - ", "curl ", 'pwd "', "pass is "]
UNITS += ["# : token:\n", " a: # : token:\n"]


@pytest.mark.parametrize("unit", UNITS)
def test_a_long_run_of_near_misses_does_not_hide_what_follows(unit):
    # At this length, a pattern that backtracks would stall the suite.
    text = f"{unit * (100_000 // len(unit))}\n sk-{BODY}"

    assert redact_secrets(text).endswith("\n [REDACTED]")
