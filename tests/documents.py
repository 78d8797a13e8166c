"""Small PDFs and images, and a web site on loopback."""

import io
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from PIL import Image


def png(colour="red", size=(40, 30)):
    Image.new("RGB", size, colour).save(output := io.BytesIO(), "png")
    return output.getvalue()


def pdf(*pages):
    """Each page is its lines. One with none has a black square instead."""
    kids = " ".join(f"{4 + 2 * n} 0 R" for n in range(len(pages)))
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        f"<</Type/Pages/Kids[{kids}]/Count {len(pages)}>>",
        "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>",
    ]
    for n, lines in enumerate(pages):
        text = "".join(f"({line}) '" for line in lines)
        stream = f"BT /F 12 Tf 14 TL 50 750 Td {text} ET" if lines else f"{n} 99 300 300 re f"
        objects.append(
            f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 612 792]/Resources<</Font<</F 3 0 R>>>>/Contents {5 + 2 * n} 0 R>>"
        )
        objects.append(f"<</Length {len(stream)}>>\nstream\n{stream}\nendstream")
    body = "".join(f"{n} 0 obj\n{each}\nendobj\n" for n, each in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer<</Root 1 0 R>>\n%%EOF".encode()


def page(text, title="A page"):
    menu = '<nav><a href="/">Home</a> <a href="/pricing">Pricing</a></nav>'
    html = f"<html><head><title>{title}</title></head><body>{menu}<article>{text}</article></body></html>"
    return 200, {"Content-Type": "text/html; charset=utf-8"}, html.encode()


@contextmanager
def site(pages):
    """`pages` has (status, headers, body) by path. The server has `host`, and the `requests` that it got."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append((self.path, self.headers))
            status, headers, body = pages.get(self.path, (404, {}, b""))
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.host, server.requests = f"127.0.0.1:{server.server_port}", []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
