from django.core.mail import send_mail
from django.tasks import task
from django.utils import timezone

from shop.models import Order


@task(max_retries=5, timeout=60)
def send_receipt(order_id):
    order = Order.objects.get(id=order_id)
    if order.receipt_sent_at is None:  # A task can run again after a crash.
        text = f"Your {order.item} is on its way."
        send_mail(f"Order {order.id}", text, "shop@example.com", [order.email])
        order.receipt_sent_at = timezone.now()
        order.save(update_fields=["receipt_sent_at"])
