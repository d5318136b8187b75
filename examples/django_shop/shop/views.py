from django.db import transaction
from django.forms import modelform_factory
from django.http import JsonResponse
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST

from shop.models import Order
from shop.tasks import send_receipt

IN_STOCK = {"teapot", "kettle"}
OrderForm = modelform_factory(Order, fields=["email", "item"])


@csrf_exempt  # An API that uses no session.
@require_POST
def place_order(request):
    form = OrderForm(request.POST)
    if not form.is_valid():
        return JsonResponse({"errors": form.errors}, status=400)
    with transaction.atomic():
        order = form.save()
        send_receipt.enqueue(order.id)
        if order.item not in IN_STOCK:
            transaction.set_rollback(True)  # Rolls back the order and its task.
            return JsonResponse({"error": "Out of stock."}, status=409)
    return JsonResponse({"order_id": order.id}, status=201)
