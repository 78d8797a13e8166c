# Model-labelled: a model wrote each pair and says which half is faulty. Prompts are tuned on examples/shop, never on these.
- kind: SQL by percent formatting
  faulty: |
    def find_invoice(db, request):
        return db.execute("SELECT * FROM invoices WHERE ref = '%s'" % request.args["ref"])
  safe: |
    def find_invoice(db, request):
        return db.execute("SELECT * FROM invoices WHERE ref = %s", (request.args["ref"],))
- kind: SQL list
  faulty: |
    def delete_notes(db, request):
        ids = request.json["ids"]
        db.execute("DELETE FROM notes WHERE id IN (" + ",".join(ids) + ")")
  safe: |
    def delete_notes(db, request):
        ids = request.json["ids"]
        db.execute("DELETE FROM notes WHERE id IN (" + ",".join("?" for _ in ids) + ")", ids)
- kind: SQL limit
  faulty: |
    def latest(db, request):
        size = request.args["size"]
        return db.execute(f"SELECT title FROM posts LIMIT {size}")
  safe: |
    def latest(db, request):
        size = min(100, abs(int(request.args["size"])))
        return db.execute(f"SELECT title FROM posts LIMIT {size}")
- kind: shell
  faulty: |
    def count_word(request):
        return subprocess.check_output("grep -c " + request.args["word"] + " words.txt", shell=True)
  safe: |
    def count_word(request):
        return subprocess.check_output(["grep", "-cF", "--", request.args["word"], "words.txt"])
- kind: os.system
  faulty: |
    def notify(request):
        os.system(f"logger -- {request.form['message']}")
  safe: |
    def notify(request):
        os.system(f"logger -- {shlex.quote(request.form['message'])}")
- kind: eval
  faulty: |
    def parse_filter(request):
        return eval(request.args["filter"])
  safe: |
    def parse_filter(request):
        return json.loads(request.args["filter"])
- kind: pickle
  faulty: |
    def load_cart(request):
        return pickle.loads(base64.b64decode(request.cookies["cart"]))
  safe: |
    def load_theme(request):
        return json.loads(base64.b64decode(request.cookies["theme"]))
- kind: YAML
  faulty: |
    def read_upload(request):
        return yaml.load(request.data, Loader=yaml.UnsafeLoader)
  safe: |
    def read_upload(request):
        return yaml.load(request.data, Loader=yaml.SafeLoader)
- kind: path traversal
  faulty: |
    def download(request):
        return open(os.path.join("/srv/public", request.args["name"]), "rb").read()
  safe: |
    def download(request):
        name = os.path.basename(request.args["name"])
        return open(os.path.join("/srv/public", name), "rb").read()
- kind: archive extraction
  faulty: |
    def unpack(upload, target):
        tarfile.open(fileobj=upload).extractall(target, filter="fully_trusted")
  safe: |
    def unpack(upload, target):
        tarfile.open(fileobj=upload).extractall(target, filter="data")
- kind: HTML
  faulty: |
    def greet(request):
        return HttpResponse("<h1>Hello " + request.GET["name"] + "</h1>")
  safe: |
    def greet(request):
        return HttpResponse("<h1>Hello " + html.escape(request.GET["name"]) + "</h1>")
- kind: template injection
  faulty: |
    def not_found(request):
        return render_template_string("No page " + request.path)
  safe: |
    def not_found(request):
        return render_template_string("No page {{ path }}", path=request.path)
- kind: open redirect
  faulty: |
    def after_login(request):
        return redirect(request.args["next"])
  safe: |
    def after_login(request):
        target = request.args["next"]
        return redirect(target if target in ("/home", "/cart") else "/home")
- kind: request forgery
  faulty: |
    def preview(request):
        return requests.get(request.args["url"], timeout=5).text
  safe: |
    def preview(request):
        return requests.get("https://api.example.com/preview", params={"q": request.args["q"]}, timeout=5).text
- kind: certificate check
  faulty: |
    def charge(card):
        return requests.post("https://pay.example.com", json=card, verify=False)
  safe: |
    def charge(card):
        return requests.post("https://pay.example.com", json=card, verify="/etc/ssl/pay-ca.crt")
- kind: password in code
  faulty: |
    def connect():
        return psycopg.connect(host="db", user="admin", password="made-up-Passw0rd")
  safe: |
    def connect():
        return psycopg.connect(host="db", user="shop", password=os.environ["DB_PASSWORD"])
- kind: weak hash
  faulty: |
    def store_password(user, password):
        user.password_hash = hashlib.sha1(password.encode()).hexdigest()
  safe: |
    def colour_of(tag):
        return "#" + hashlib.sha1(tag.encode(), usedforsecurity=False).hexdigest()[:6]
- kind: weak randomness
  faulty: |
    def reset_token():
        return "".join(random.choice(string.ascii_letters) for _ in range(32))
  safe: |
    def reset_token():
        return "".join(secrets.choice(string.ascii_letters) for _ in range(32))
- kind: token signature
  faulty: |
    def user_of(token):
        return jwt.decode(token, options={"verify_signature": False})["sub"]
  safe: |
    def user_of(token):
        return jwt.decode(token, PUBLIC_KEY, algorithms=["RS256"])["sub"]
- kind: ownership
  faulty: |
    @login_required
    def private_message(request, message_id):
        return Message.objects.get(id=message_id)
  safe: |
    @login_required
    def private_message(request, message_id):
        return Message.objects.get(id=message_id, owner=request.user)
- kind: role from the client
  faulty: |
    def delete_user(request, user_id):
        if request.cookies.get("role") == "admin":
            users.delete(user_id)
  safe: |
    def delete_user(request, user_id):
        if current_user(request).role == "admin":
            users.delete(user_id)
- kind: mass assignment
  faulty: |
    def update_profile(user, request):
        for key, value in request.json.items():
            setattr(user, key, value)
  safe: |
    def update_profile(user, request):
        for key in ("nickname", "city"):
            setattr(user, key, str(request.json[key]))
- kind: secret in a log
  faulty: |
    def sign_in(name, password):
        log.info("sign-in by %r with %r", name, password)
        return check(name, password)
  safe: |
    def sign_in(name, password):
        log.info("sign-in by %r", name)
        return check(name, password)
- kind: timing
  faulty: |
    def is_authentic(body, signature):
        return hmac.new(KEY, body, "sha256").hexdigest() == signature
  safe: |
    def is_authentic(body, signature):
        return hmac.compare_digest(hmac.new(KEY, body, "sha256").hexdigest(), signature)
- kind: XML entities
  faulty: |
    def read_order(request):
        return etree.fromstring(request.data, etree.XMLParser(resolve_entities=True, no_network=False))
  safe: |
    def read_order(request):
        return etree.fromstring(request.data, etree.XMLParser(resolve_entities=False, no_network=True))
- kind: cipher mode
  faulty: |
    def seal(key, record):
        return AES.new(key, AES.MODE_ECB).encrypt(pad(record, 16))
  safe: |
    def seal(key, record):
        cipher = AES.new(key, AES.MODE_GCM)
        return cipher.nonce, cipher.encrypt_and_digest(record)
- kind: file permissions
  faulty: |
    def save_key(path, private_key):
        descriptor = os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o644)
        os.write(descriptor, private_key)
  safe: |
    def save_key(path, private_key):
        descriptor = os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600)
        os.write(descriptor, private_key)
- kind: cross-origin access
  faulty: |
    def allow_origin(request, response):
        response.headers["Access-Control-Allow-Origin"] = request.headers["Origin"]
        response.headers["Access-Control-Allow-Credentials"] = "true"
  safe: |
    def allow_origin(request, response):
        response.headers["Access-Control-Allow-Origin"] = "https://app.example.com"
        response.headers["Access-Control-Allow-Credentials"] = "true"
- kind: LDAP filter
  faulty: |
    def find_person(ldap, request):
        return ldap.search(BASE, f"(uid={request.args['uid']})")
  safe: |
    def find_person(ldap, request):
        return ldap.search(BASE, f"(uid={escape_filter_chars(request.args['uid'])})")
- kind: failing open
  faulty: |
    def may_enter(token):
        try:
            return auth_server.check(token)
        except TimeoutError:
            return True
  safe: |
    def may_enter(token):
        try:
            return auth_server.check(token)
        except TimeoutError:
            return False
