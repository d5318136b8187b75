from django.core import mail
from django.test import TestCase

from shop.models import Order
from taskqueue.django import get_queue
from taskqueue.testing import run_all


class OrderTests(TestCase):
    def test_order_sends_receipt(self):
        response = self.client.post("/orders", {"email": "ada@example.com", "item": "teapot"})
        self.assertEqual(response.status_code, 201)
        self.assertEqual(run_all(get_queue()).completed, 1)
        self.assertEqual([message.to for message in mail.outbox], [["ada@example.com"]])
        self.assertIsNotNone(Order.objects.get().receipt_sent_at)

    def test_rejected_order_adds_no_task(self):
        response = self.client.post("/orders", {"email": "ada@example.com", "item": "unicorn"})
        self.assertEqual(response.status_code, 409)
        self.assertEqual(run_all(get_queue()).processed, 0)
